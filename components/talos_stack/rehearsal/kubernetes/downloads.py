"""The places that release manifests come from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from talos_stack.addons.install import Bundle
from talos_stack.common.documents import dump
from talos_stack.rehearsal.coverage import Coverage
from talos_stack.rehearsal.kubernetes.catalogue import MANIFESTS
from talos_stack.rehearsal.kubernetes.upstream import Upstream
from talos_stack.rehearsal.network.web import Answer, Request, Web
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.pins import Manifest
from talos_stack.settings.stack import StackSettings

_GITHUB = ("https://github.com", "https://raw.githubusercontent.com")


@dataclass(frozen=True)
class Downloads:
    upstream: Upstream
    coverage: Coverage
    stack: Callable[[], StackSettings]

    def serve_on(self, web: Web) -> None:
        for url in (*_GITHUB, *(url for url, _ in self._mirrors())):
            web.serve(url, self)

    def __call__(self, request: Request) -> Answer:
        url = f"https://{request.host}{request.path}"
        mirrored = (pin for mirror, pin in self._mirrors() if mirror.endswith(request.path))
        if pin := next(mirrored, None):
            url = pin.url
        repository = "/".join(url.split("/")[3:5])
        catalogued = MANIFESTS.get(repository)
        if catalogued is None or catalogued.crds_in is None:
            return 404, "Not Found"
        part = f"manifest {repository.partition('/')[2]}"
        if text := self.upstream.manifest(url, catalogued.crds_in):
            self.coverage.note(part, "real", "the release manifest")
            return 200, text
        if crds := self.upstream.crds(catalogued.crds_in):
            self.coverage.note(part, "checked", "its real CRDs, and nothing else of it")
        else:
            self.coverage.note(part, "unchecked", "could not be downloaded; CRDs with no schema")
        return 200, dump(
            *(crds or catalogued.schemaless_crds()), *catalogued.makes({}, "kube-system")
        )

    def _mirrors(self) -> Iterator[tuple[str, Manifest]]:
        """The user's mirrors. The lab never contacts them, and serves the pinned release."""
        for step in PlatformRendering(self.stack()).steps:
            if isinstance(step, Bundle) and step.copy and "://" in step.copy:
                yield step.copy, step.release
