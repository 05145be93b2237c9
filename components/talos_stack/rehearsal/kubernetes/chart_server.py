"""Chart repositories and registries, for the real Kubernetes plugin to pull from."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

from talos_stack.addons.install import Release
from talos_stack.common.documents import Document, dump, load_all
from talos_stack.rehearsal.archives import tar_gz
from talos_stack.rehearsal.kubernetes.upstream import Upstream
from talos_stack.rehearsal.network.web import Answer, Raw, Request, Service, Web
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.pins import Chart
from talos_stack.settings.registry import ADDONS
from talos_stack.settings.stack import StackSettings

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CONFIG = "application/vnd.cncf.helm.config.v1+json"
_CONTENT = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"


class ChartServer:
    """Serves the whole chart if it is available, and otherwise a chart with no templates."""

    def __init__(
        self, upstream: Upstream, stack: Callable[[], StackSettings], otherwise: Service
    ) -> None:
        self._upstream, self._stack, self._otherwise = upstream, stack, otherwise
        self._blobs: dict[str, Raw] = {}
        self._archive = cache(self._pack)
        self.served: dict[str, Chart] = {}
        """By the chart's own name."""

    def serve_on(self, web: Web) -> None:
        for chart in self._charts():
            web.serve(chart.repository or chart.name.replace("oci://", "https://"), self)

    def __call__(self, request: Request) -> Answer:
        folder, _, file = f"{request.host}{request.path}".rpartition("/")
        here = [
            chart for chart in self._charts() if (chart.repository or "").endswith(f"/{folder}")
        ]
        if file == "index.yaml":
            entries: dict[str, list[Document]] = {}
            for chart in here:
                entries.setdefault(chart.name, []).append(_header(chart) | {"urls": [_file(chart)]})
            return 200, dump({"apiVersion": "v1", "entries": entries})
        if wanted := next((chart for chart in here if _file(chart) == file), None):
            return 200, Raw(self._archive(wanted), {})
        if request.path.startswith("/v2/"):
            return self._registry(*folder.replace("/v2", "", 1).rpartition("/")[::2], file)
        return self._otherwise(request)

    def _registry(self, name: str, what: str, reference: str) -> Answer:
        if what == "tags":
            charts = (chart for chart in self._charts() if chart.name == f"oci://{name}")
            return 200, {"name": name, "tags": [chart.version for chart in charts]}
        if what == "manifests" and reference not in self._blobs:
            chart = Chart(f"oci://{name}", reference)
            manifest = {
                "schemaVersion": 2,
                "mediaType": _MANIFEST,
                "config": self._store(json.dumps(_header(chart)).encode(), _CONFIG),
                "layers": [self._store(self._archive(chart), _CONTENT)],
            }
            reference = self._store(json.dumps(manifest).encode(), _MANIFEST)["digest"]
        return 200, self._blobs.get(reference, {})

    def _store(self, content: bytes, kind: str) -> Document:
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self._blobs[digest] = Raw(content, {"Content-Type": kind, "Docker-Content-Digest": digest})
        return {"mediaType": kind, "digest": digest, "size": len(content)}

    def _charts(self) -> set[Chart]:
        """Includes every add-on's chart, since the stack may gain an add-on while the lab runs."""
        steps = PlatformRendering(self._stack()).steps
        pinned = {kind.chart for kind in ADDONS.values() if hasattr(kind, "chart")}
        return pinned | {
            step.chart for step in steps if isinstance(step, Release) and type(step.chart) is Chart
        }

    def _pack(self, chart: Chart) -> bytes:
        header = _header(chart)
        self.served[header["name"]] = chart
        folder = self._upstream.chart(chart.name, chart.version, chart.repository)
        files: dict[Path, bytes] = {}
        if folder and (folder / "templates").is_dir():
            inside = filter(Path.is_file, folder.rglob("*"))
            files = {file.relative_to(folder): file.read_bytes() for file in inside}
            header = load_all((folder / "Chart.yaml").read_text())[0] | {"version": chart.version}
        files[Path("Chart.yaml")] = dump(header).encode()
        return tar_gz({f"{header['name']}/{path}": content for path, content in files.items()})


def _header(chart: Chart) -> Document:
    return {"apiVersion": "v2", "name": chart.name.rpartition("/")[2], "version": chart.version}


def _file(chart: Chart) -> str:
    return f"{chart.name}-{chart.version}.tgz"
