"""Where the lab gets charts and release manifests: a folder, a download, or nowhere."""

import hashlib
import os
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import httpx2

from talos_stack.common.documents import Document, load_all
from talos_stack.rehearsal import tools


@dataclass(frozen=True)
class Upstream:
    """`folder` has an `index.yaml` and a subfolder for each component.

    A subfolder is a whole chart, or only its `values.yaml`, `values.schema.json` and `crds/`.
    """

    helm: Path
    folder: Path | None = None
    may_download: bool = False
    project: Path = Path()

    @cached_property
    def _index(self) -> dict[str, Document]:
        if not self.folder or not (self.folder / "index.yaml").is_file():
            return {}
        return dict(load_all((self.folder / "index.yaml").read_text())[0]["components"])

    def chart(self, chart: str, version: str, repository: str | None) -> Path | None:
        if chart.startswith("./"):
            return self.project / chart
        name = chart.rpartition("/")[2]
        if self.folder:
            listed = [key for key, entry in self._index.items() if entry.get("chart") == name]
            chart_folder = self.folder / (listed[0] if listed else name)
            return chart_folder if (chart_folder / "values.yaml").is_file() else None
        cached = _cached(repository, chart, version)
        if self.may_download and not cached.exists():
            source = ["--repo", repository] if repository else []
            with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
                pull = ["pull", chart, "--version", version, *source, "--untar", "-d", scratch]
                with suppress(subprocess.SubprocessError, OSError):
                    subprocess.run([self.helm, *pull], capture_output=True, check=True, timeout=90)
                    next(Path(scratch).glob("*/Chart.yaml")).parent.rename(cached)
        return cached if self.may_download and cached.exists() else None

    def version_in(self, chart: Path) -> str | None:
        return self._index.get(chart.name, {}).get("chart_version")

    def crds(self, component: str) -> list[Document]:
        files = sorted((self.folder / component).glob("crds/*.yaml")) if self.folder else []
        documents = (document for file in files for document in load_all(file.read_text()))
        return [document for document in documents if "metadata" in document]

    def manifest(self, url: str, component: str) -> str | None:
        """The whole release manifest, if it is available."""
        if self.folder:
            file = self.folder / component / "manifest.yaml"
            return file.read_text() if file.is_file() else None
        cached = _cached(url)
        if self.may_download and not cached.exists():
            with suppress(httpx2.HTTPError):
                answer = httpx2.get(url, follow_redirects=True, timeout=60).raise_for_status()
                partial = cached.with_suffix(f".{os.getpid()}")
                partial.write_text(answer.text)
                partial.rename(cached)
        return cached.read_text() if self.may_download and cached.exists() else None


def _cached(*key: str | None) -> Path:
    folder = tools.cache() / "downloads"
    folder.mkdir(exist_ok=True)
    return folder / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
