"""Whether a HelmRelease of Flux's continues a release that the stack installed."""

from collections.abc import Iterable, Iterator

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref

HELM_RELEASE = Ref("helm.toolkit.fluxcd.io/v2", "HelmRelease")


def second_releases(helm_releases: Iterable[Document], release: str, chart: str) -> Iterator[str]:
    """Names each HelmRelease that is meant for `namespace/name`, and would install it again.

    Helm knows a release by its name and by the namespace of its records. Flux keeps those records
    beside the HelmRelease, and puts `targetNamespace` before the name, unless it is told otherwise.
    """
    namespace, name = release.split("/")
    meant = []
    for document in helm_releases:
        ref, spec = Ref.of(document), document["spec"]
        target = spec.get("targetNamespace")
        actual = {
            "releaseName": spec.get("releaseName") or "-".join(filter(None, (target, ref.name))),
            "storageNamespace": spec.get("storageNamespace") or ref.namespace,
        }
        wanted = {"releaseName": name, "storageNamespace": namespace}
        if actual == wanted:
            return
        names = ref.name, actual["releaseName"]
        is_alike = name in names or dig(spec, "chart.spec.chart") == chart.rpartition("/")[2]
        if (target or ref.namespace) == namespace and is_alike:
            lines = [f"`{key}: {value}`" for key, value in wanted.items() if actual[key] != value]
            meant.append(
                f"Flux's {ref} does not take over the release {release}, but starts a second one "
                f"that fights it for the same objects. Fix: give it {' and '.join(lines)} in its "
                "`spec`. Suspend it and delete it first, or Flux uninstalls the second release, "
                "and with it the objects that the two share."
            )
    yield from meant
