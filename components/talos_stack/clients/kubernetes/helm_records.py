"""Helm's records of a release, which it keeps in one Secret for each revision."""

import gzip
import json
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from functools import cached_property

from yaml import YAMLError

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig, dump, load_all, merge
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref

KEEP = ("metadata", "annotations", "helm.sh/resource-policy")
_OF_FLUX = ("metadata", "labels", "helm.toolkit.fluxcd.io/name")
_HANDED_OVER = "Handed over to talos-stack"


@dataclass(frozen=True)
class Revision:
    secret: Document = field(repr=False)

    @property
    def number(self) -> int:
        return int(self.secret["metadata"]["labels"]["version"])

    @property
    def status(self) -> str:
        return str(self.secret["metadata"]["labels"]["status"])

    @cached_property
    def _content(self) -> Document:
        packed = b64decode(b64decode(self.secret["data"]["release"]))
        return dict(json.loads(gzip.decompress(packed)))

    @property
    def chart_name(self) -> str:
        return str(self._content["chart"]["metadata"]["name"])

    @property
    def is_of_flux(self) -> bool:
        return any(dig(document, _OF_FLUX) for document in self.objects)

    @property
    def is_handed_over(self) -> bool:
        return self.status == "failed" and self.description == _HANDED_OVER

    @property
    def chart_version(self) -> str:
        return str(self._content["chart"]["metadata"]["version"])

    @property
    def description(self) -> str:
        return str(dig(self._content, "info.description", ""))

    @property
    def values(self) -> Document:
        return self._content.get("config") or {}

    @property
    def has_crds_folder(self) -> bool:
        files = dig(self._content, "chart.files", ())
        return any(file["name"].startswith("crds/") for file in files)

    @cached_property
    def objects(self) -> list[Document]:
        return objects_in(self._content.get("manifest", ""))

    def rewrite(
        self, api: KubernetesApi, status: str, objects: list[Document] | None = None, **info: str
    ) -> None:
        changes: Document = {"info": {"status": status, **info}}
        changes |= {"manifest": dump(*objects)} if objects else {}
        packed = gzip.compress(json.dumps(merge(self._content, changes)).encode())
        data = {"release": b64encode(b64encode(packed)).decode()}
        api.patch(Ref.of(self.secret), {"metadata": {"labels": {"status": status}}, "data": data})


def revisions(api: KubernetesApi, release: str) -> list[Revision]:
    """The revisions of the release `namespace/name`, the oldest first."""
    namespace, name = release.split("/")
    secrets = api.list(Ref("v1", "Secret", "", namespace), labelSelector=f"owner=helm,name={name}")
    return sorted(map(Revision, secrets), key=lambda revision: revision.number)


def deployed_everywhere(api: KubernetesApi) -> dict[str, Revision]:
    """The deployed revision of every release, by `namespace/name`."""
    secrets = api.list(Ref("v1", "Secret"), labelSelector="owner=helm,status=deployed")
    return {
        f"{Ref.of(secret).namespace}/{secret['metadata']['labels']['name']}": Revision(secret)
        for secret in secrets
    }


def newest_revision(api: KubernetesApi, release: str) -> int:
    return max((revision.number for revision in revisions(api, release)), default=0)


def deployed(history: list[Revision]) -> Revision | None:
    running = (
        each for each in reversed(history) if each.status == "deployed" or each.is_handed_over
    )
    return next(running, None)


def reached(history: list[Revision]) -> list[Document]:
    """The objects that may be in the cluster, also where upgrades have stopped halfway."""
    since = running.number if (running := deployed(history)) else 0
    later = (revision for revision in history if revision.number >= since)
    return list(
        {
            Ref.of(document).identity: document
            for revision in later
            for document in revision.objects
        }.values()
    )


def resume(api: KubernetesApi, release: str) -> None:
    """Makes the next upgrade start from where the last one stopped.

    Helm would refuse to run after a kill. After a failure it would compare with the last good
    revision, and so never remove what the failed one has added.
    """
    history = revisions(api, release)
    running = deployed(history)
    history[-1].rewrite(api, "deployed", reached(history))
    if running and running is not history[-1]:
        running.rewrite(api, "superseded")


def hand_over(api: KubernetesApi, release: str) -> None:
    """Lets `helm install --replace` continue the release, which it does only after a failure.

    Until then `helm upgrade` and `helm rollback` still work on it.
    """
    revisions(api, release)[-1].rewrite(api, "failed", description=_HANDED_OVER)


def objects_in(rendered: str) -> list[Document]:
    """The rendered objects, with each `List` unpacked, and without hooks that have no name yet."""
    try:
        documents = load_all(rendered)
    except YAMLError as error:
        raise StackError(
            f"a chart's objects cannot be read: {getattr(error, 'problem', '')}"
        ) from None
    listed = (item for parent in documents for item in parent.get("items") or [parent])
    return [document for document in listed if dig(document, "metadata.name")]
