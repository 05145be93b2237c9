"""The dynamic resources inside the cluster.

Each imports its client only when it has work to do, which keeps previews quick.
"""

import gzip
import hashlib
from abc import abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pulumi

from talos_stack.clients.kubernetes.ownership import MANAGER, is_managed_by_another
from talos_stack.common.documents import Document, dump, load_all, without_empty
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, as_lines, from_lines
from talos_stack.common.waiting import NotYet, in_parallel, progress, wait_for
from talos_stack.runtime.component import part
from talos_stack.runtime.dynamic import Props, Provider, Resource

if TYPE_CHECKING:
    from talos_stack.clients.kubernetes.api import KubernetesApi
    from talos_stack.clients.kubernetes.applier import Applier


@dataclass(frozen=True)
class Connection:
    kubeconfig: pulumi.Output[str]
    timeout: int

    @property
    def props(self) -> Props:
        return {"kubeconfig": self.kubeconfig, "timeout": self.timeout}


@contextmanager
def connected(props: Props, if_revoked: str = "") -> Iterator["KubernetesApi"]:
    """A deletion has only the state's kubeconfig, which a rotation may have voided."""
    from talos_stack.clients.kubernetes.api import KubernetesApi, UntrustedServer

    try:
        with KubernetesApi(props["kubeconfig"]) as api:
            yield api
    except StackError as error:
        if not if_revoked or not isinstance(error.__cause__ or error, UntrustedServer):
            raise
        cause = "The kubeconfig in the state may be from before cluster.caGeneration was raised"
        raise StackError(f"{error}. {cause}. Fix: {if_revoked}.") from None


def _refreshed(props: Props, look: Callable[["KubernetesApi"], Props]) -> Props:
    """Reads the props back.

    If the API is down they stay as recorded, and the roster reports drift.
    """
    try:
        with connected(props) as api:
            return props | look(api)
    except NotYet as error:
        progress(f"warning: {props['name']} was not read back, since {error}.")
        return props


class AppliedProvider(Provider):
    """Applies manifests, and prunes those that have gone. A subclass says where they come from."""

    computed = ("objects", "fingerprints")
    ignored: ClassVar[tuple[str, ...]] = ("attempted", "moved")
    secret = ("kubeconfig",)
    manager = MANAGER

    @abstractmethod
    def documents(self, props: Props) -> list[Document]: ...

    def owner(self, name: str) -> str:
        """The owner's name with which the applied objects are marked."""
        return f"{self.manager}/{name}"

    def setting(self, name: str) -> str:
        """The resource's name in messages."""
        return name

    def converge(self, olds: Props | None, news: Props) -> Props:
        from talos_stack.clients.kubernetes.applier import fingerprint

        if olds and news.get("once"):
            return {key: olds.get(key) for key in self.computed}
        earlier = from_lines((olds or {}).get("objects"))
        documents = self.documents(news)
        with connected(news) as api:
            applier = self.applier(api, news["name"], news["timeout"])
            try:
                applied = applier.apply(documents, news.get("namespace", ""), earlier)
            except StackError as error:
                raise StackError(f"{self.setting(news['name'])}: {error}") from None
            moved = {ref.identity for ref in from_lines(news.get("moved"))}
            had = [*earlier, *from_lines(news.get("attempted"))]
            applier.prune([ref for ref in had if ref.identity not in moved], applied)
        return {
            "objects": as_lines(map(Ref.of, applied)),
            "fingerprints": [fingerprint(live, self.manager) for live in applied],
        }

    def remove(self, props: Props) -> None:
        fix = f"put {self.setting(props['name'])} back, run `pulumi up`, and then remove it again"
        with connected(props, if_revoked=fix) as api:
            self.applier(api, props["name"], props["timeout"]).prune(from_lines(props["objects"]))

    def observe(self, props: Props) -> Props:
        return _refreshed(props, lambda api: {"complete": not self.drifted(api, props)})

    def applier(self, api: "KubernetesApi", name: str, seconds: float) -> "Applier":
        from talos_stack.clients.kubernetes.applier import Applier

        return Applier(api, self.owner(name), self.manager, seconds)

    def drifted(self, api: "KubernetesApi", props: Props) -> list[Ref]:
        """The objects that are gone, or in which someone has changed one of our fields."""
        from talos_stack.clients.kubernetes.applier import fingerprint

        refs = () if props.get("once") else from_lines(props["objects"])
        # Release 0.2 kept no fingerprints.
        recorded = dict(zip(refs, props.get("fingerprints") or (), strict=False))
        return [
            ref
            for ref, live in in_parallel(api.find, refs).items()
            if not live or recorded.get(ref) not in (None, fingerprint(live, self.manager))
        ]


class BundleProvider(AppliedProvider):
    def documents(self, props: Props) -> list[Document]:
        from talos_stack.clients.kubernetes import bundles

        return bundles.patched(bundles.load(props["source"]), load_all(props["patches"]))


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
        attempt: Props | None = None,
    ) -> None:
        props = {"name": name, "source": source, "complete": True, **cluster.props}
        props |= attempt or {}
        props |= {"once": True} if once else {}
        # The patches are passed as text, since Pulumi would turn their integers into floats.
        props["patches"] = (
            pulumi.Output.all(*patches).apply(lambda resolved: dump(*resolved)) if patches else ""
        )
        if (local := Path(source)).is_file():
            props["digest"] = hashlib.sha256(local.read_bytes()).hexdigest()
        elif "://" not in source:
            raise pulumi.RunError(f"manifest = {source}: is neither a URL nor a file that exists.")
        super().__init__(part(opts, name), props, opts)


class ChartCrdsProvider(AppliedProvider):
    ignored = ("packed",)

    def documents(self, props: Props) -> list[Document]:
        """The chart's CRDs, without those installed by others. The chart's copy may be older."""
        definitions = load_all(gzip.decompress(b64decode(props["packed"])).decode())
        with connected(props) as api:
            existing = in_parallel(api.find, [Ref.of(crd) for crd in definitions])
        owner = self.owner(props["name"])
        held = [
            ref for ref, live in existing.items() if live and is_managed_by_another(live, owner)
        ]
        for ref in held:
            progress(f"{ref} is left as it is, since something else has installed it.")
        return [crd for crd in definitions if Ref.of(crd) not in held]

    def converge(self, olds: Props | None, news: Props) -> Props:
        applied = super().converge(olds, news) if news["packed"] else {}
        return {"objects": [], "packed": ""} | applied

    def observe(self, props: Props) -> Props:
        return props


class ChartCrds(Resource, name="ChartCrds", provider=ChartCrdsProvider):
    """Applies a chart's `crds/` before an upgrade, as Helm does only at the first install."""

    def __init__(
        self,
        name: str,
        definitions: Sequence[Document],
        edit: int,
        recorded_digest: str,
        cluster: Connection,
        opts: pulumi.ResourceOptions,
    ) -> None:
        """Only a run that upgrades the chart has its definitions, so the state soon drops them."""
        text = dump(*definitions).encode()
        # The digest includes the release's edit, since a restore applies the same CRDs again.
        digest = f"{hashlib.sha256(text).hexdigest()[:16]} {edit}"
        props = {
            "name": name,
            "digest": digest if definitions else recorded_digest,
            "packed": b64encode(gzip.compress(text, mtime=0)).decode() if definitions else "",
        }
        super().__init__(name, props | cluster.props, opts)


class HandEditsProvider(Provider):
    secret = ("kubeconfig",)

    def converge(self, olds: Props | None, news: Props) -> None:
        # After a restore, the refresh may have had only the kubeconfig of an address that is gone.
        if olds and (not olds["intact"] or olds.get("restored") != news.get("restored")):
            from talos_stack.clients.kubernetes.hand_edits import hand_edits, undo

            with connected(news) as api:
                for edit in hand_edits(api, news["releases"]):
                    progress(f"{edit}, and is put back.")
                    undo(api, edit)

    def observe(self, props: Props) -> Props:
        from talos_stack.clients.kubernetes.hand_edits import hand_edits

        return _refreshed(props, lambda api: {"intact": not hand_edits(api, props["releases"])})


class HandEdits(Resource, name="HandEdits", provider=HandEditsProvider):
    """Makes a refresh check the objects of Helm's releases, which the provider does not do."""

    def __init__(
        self,
        releases: Sequence[str],
        restored: str | None,
        cluster: Connection,
        opts: pulumi.ResourceOptions,
    ) -> None:
        props = {"name": "releases", "releases": releases, "intact": True, **cluster.props}
        props |= without_empty(restored=restored)
        super().__init__(part(opts, "releases"), props, opts)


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
