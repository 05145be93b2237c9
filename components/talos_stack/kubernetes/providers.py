"""The dynamic resources inside the cluster. State names these classes, so they stay here.

Each imports its client only when it has work to do, which keeps previews quick.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pulumi

from talos_stack.component import part
from talos_stack.documents import Document, dump, load_all
from talos_stack.dynamic import Props, Provider, Resource
from talos_stack.errors import StackError
from talos_stack.kubernetes.manifests import Ref
from talos_stack.waiting import wait_for

if TYPE_CHECKING:
    from talos_stack.kubernetes.api import KubernetesApi


@dataclass(frozen=True)
class Connection:
    kubeconfig: pulumi.Output[str]
    timeout: int

    @property
    def props(self) -> Props:
        return {"kubeconfig": self.kubeconfig, "timeout": self.timeout}


@contextmanager
def connected(props: Props, if_revoked: str = "") -> Iterator["KubernetesApi"]:
    """A refresh or a deletion has only the state's kubeconfig, which a rotation may have voided."""
    from talos_stack.kubernetes.api import KubernetesApi

    try:
        with KubernetesApi(props["kubeconfig"]) as api:
            yield api
    except StackError as error:
        if not if_revoked or "CERTIFICATE_VERIFY_FAILED" not in str(error):
            raise
        cause = "The kubeconfig in the state may be from before cluster.caGeneration was raised"
        raise StackError(f"{error}. {cause}. Fix: {if_revoked}.") from None


class BundleProvider(Provider):
    computed = ("objects",)
    secret = ("kubeconfig",)

    def converge(self, olds: Props | None, news: Props) -> Props:
        from talos_stack.kubernetes import bundles

        if olds and news.get("once"):
            return {"objects": olds["objects"]}
        objects = bundles.patched(bundles.load(news["source"]), load_all(news["patches"]))
        installed = [Ref.of(document) for document in objects]
        with connected(news) as api:
            bundles.install(api, objects, news["timeout"])
            # The same object under a newer apiVersion is not one that the release dropped.
            kept = {ref[1:] for ref in installed}
            bundles.uninstall(api, (ref for ref in installed_in(olds) if ref[1:] not in kept))
        return {"objects": [" ".join(ref) for ref in installed]}

    def remove(self, props: Props) -> None:
        from talos_stack.kubernetes import bundles

        fix = f"put {props['name']} back, run `pulumi up`, and then remove it again"
        with connected(props, if_revoked=fix) as api:
            bundles.uninstall(api, installed_in(props))

    def observe(self, props: Props) -> Props:
        fix = "run `pulumi up` without `--refresh`"
        with connected(props, if_revoked=fix) as api:
            return props | {"complete": all(api.get(ref) for ref in installed_in(props))}


def installed_in(props: Props | None) -> list[Ref]:
    return [Ref(*line.split(" ")) for line in (props or {}).get("objects", ())]


class Bundle(Resource, name="Bundle", provider=BundleProvider):
    """A release manifest, applied on the server's side.

    The provider's `ConfigFile` cannot be previewed before the cluster exists on the oldest engine
    that we support, and would put megabytes of CRDs into the state. This keeps only their names.
    """

    def __init__(
        self,
        name: str,
        source: str,
        cluster: Connection,
        opts: pulumi.ResourceOptions,
        patches: Sequence[Document] = (),
        once: bool = False,
    ) -> None:
        props = {"name": name, "source": source, "complete": True, **cluster.props}
        props |= {"once": True} if once else {}
        # As text, since Pulumi would turn their whole numbers into fractions.
        props["patches"] = pulumi.Output.all(*patches).apply(lambda p: dump(*p)) if patches else ""
        if (local := Path(source)).is_file():
            props["digest"] = hashlib.sha256(local.read_bytes()).hexdigest()
        elif "://" not in source:
            raise pulumi.RunError(f"manifest = {source}: is neither a URL nor a file that exists.")
        super().__init__(part(opts, name), props, opts)


class ServedKindsProvider(Provider):
    secret = ("kubeconfig",)

    def converge(self, olds: Props | None, news: Props) -> None:
        kinds = [Ref(*kind.split(" ")) for kind in news["kinds"]]
        with connected(news) as api:
            what = f"{news['name']} to register its CRDs"
            wait_for(what, lambda: api.check_serves(kinds), news["timeout"])


class ServedKinds(Resource, name="ServedKinds", provider=ServedKindsProvider):
    """Waits for CRDs that an operator registers only once it runs."""

    def __init__(
        self, name: str, kinds: Sequence[Ref], cluster: Connection, opts: pulumi.ResourceOptions
    ) -> None:
        names = sorted({f"{kind.api_version} {kind.kind}" for kind in kinds})
        props = {"name": name, "kinds": names, **cluster.props}
        super().__init__(part(opts, name), props, opts)
