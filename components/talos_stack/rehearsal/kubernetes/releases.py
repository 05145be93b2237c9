"""Helm releases. The real Helm installs a chart that is available; others are only checked."""

import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from talos_stack.clients.kubernetes.helm_records import deployed, objects_in, revisions
from talos_stack.common.documents import Document, dig, dump
from talos_stack.common.manifests import CRD, Ref, manifest, served_kinds
from talos_stack.common.waiting import wait_for
from talos_stack.rehearsal.coverage import Coverage
from talos_stack.rehearsal.kubernetes.catalogue import CHARTS, MONITORS, Known
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane
from talos_stack.rehearsal.kubernetes.upstream import Upstream
from talos_stack.rehearsal.kubernetes.values import unknown_keys
from talos_stack.rehearsal.steps import Refusal, Steps
from talos_stack.rehearsal.workspace import Workspace

# Long enough for a caller that does not wait to find the CRDs missing.
_SHORTEST_REGISTRATION = 0.5


@dataclass
class Release:
    name: str
    namespace: str
    chart: str
    version: str
    repository: str | None
    values: Document
    atomic: bool = False
    description: str = ""
    replaces: bool = False
    """It is installed under the name of a release that has failed or was uninstalled."""
    rendered: list[Document] = field(default_factory=list)
    """The release's objects and hooks, if the real chart was installed."""

    @property
    def chart_name(self) -> str:
        return self.chart.rpartition("/")[2]

    @property
    def known(self) -> Known:
        return CHARTS.get(self.chart_name, Known())

    @property
    def objects(self) -> list[Document]:
        return self.rendered or _stand_ins(self)


@dataclass
class Releases:
    control_plane: ControlPlane
    upstream: Upstream
    workspace: Workspace
    steps: Steps
    coverage: Coverage
    installs: bool = True
    """False where the real plugin runs Helm."""
    installed: dict[tuple[str, str], Release] = field(default_factory=dict)

    def of_chart(self, name: str) -> Release | None:
        return next(
            (release for release in list(self.installed.values()) if release.chart_name == name),
            None,
        )

    def is_opaque(self, namespace: str) -> bool:
        """With no chart, the lab cannot know which Services a release of the user's would make."""
        here = [release for release in self.installed.values() if release.namespace == namespace]
        return bool(here) and not any(
            release.rendered or release.chart_name in CHARTS for release in here
        )

    def install(self, release: Release) -> None:
        chart = self.upstream.chart(release.chart, release.version, release.repository)
        # A chart of the user's own need not list its values.
        if (
            chart
            and not release.chart.startswith("./")
            and (unknown := unknown_keys(release.values, chart))
        ):
            raise Refusal(f"the chart {release.chart_name} has no value {', '.join(unknown)}")
        self._check_monitors(release)
        crds = self.upstream.crds(release.known.crds_in or (chart.name if chart else "-"))
        is_whole = chart is not None and (chart / "templates").is_dir()
        if chart and is_whole and self.installs:
            self._install_with_helm(release, chart)
        elif not is_whole:
            if chart:
                self._check_schema(release, chart)
            for document in _stand_ins(release):
                self.control_plane.api.apply(document, "helm")
        self._note(release, chart, is_whole, bool(crds))

        by_name = {
            crd["metadata"]["name"]: crd for crd in (*release.known.schemaless_crds(), *crds)
        }
        definitions = _switched_on(release, list(by_name.values()))
        if release.known.registers_at_runtime:
            self.steps.later(
                "crds", release.name, lambda: self._register(definitions), _SHORTEST_REGISTRATION
            )
        elif not is_whole:
            self._register(definitions)
        self.installed[release.namespace, release.name] = release

    def uninstall(self, release: Release) -> None:
        if release.rendered and self.installs:
            self._helm(release, "uninstall", release.name, "--no-hooks")
        elif not release.rendered:
            for document in _stand_ins(release):
                self.control_plane.api.delete(Ref.of(document))
        del self.installed[release.namespace, release.name]

    def _check_monitors(self, release: Release) -> None:
        for path, kind in MONITORS.get(release.chart_name, {}).items():
            name = f"{kind.lower()}s.monitoring.coreos.com"
            definition = Ref("apiextensions.k8s.io/v1", CRD, name)
            if dig(release.values, path) and self.control_plane.api.get(definition) is None:
                raise Refusal(
                    f'no matches for kind "{kind}" in version "monitoring.coreos.com/v1", '
                    f"which {path} of the chart {release.chart_name} asks for"
                )

    def _register(self, definitions: list[Document]) -> None:
        api = self.control_plane.api
        for definition in definitions:
            wait_for(str(Ref.of(definition)), partial(api.apply, definition, "operator"), 60)
        kinds = [kind for definition in definitions for kind in served_kinds(definition)]
        wait_for("the new kinds to be served", partial(api.check_serves, kinds), 60)

    def _install_with_helm(self, release: Release, chart: Path) -> None:
        with self.workspace.files(values=dump(release.values)) as folder:
            # Hooks and waits need pods.
            verb = ("install", "--replace") if release.replaces else ("upgrade", "--install")
            install = *verb, release.name, str(chart), "--no-hooks"
            flags = [f"--description={release.description}"]
            flags += [] if release.replaces else ["--reset-values"]
            try:
                self._helm(release, *install, *flags, f"--values={folder / 'values'}")
            except Refusal as failure:
                # Helm's own --atomic would wait for pods.
                if release.atomic and "UPGRADE FAILED" in str(failure):
                    self._roll_back(release)
                raise
        for part in ("manifest", "hooks"):
            release.rendered += objects_in(self._helm(release, "get", part, release.name))

    def _roll_back(self, release: Release) -> None:
        history = revisions(self.control_plane.api, f"{release.namespace}/{release.name}")
        if history[-1].status == "failed" and (good := deployed(history)):
            self._helm(release, "rollback", release.name, str(good.number), "--no-hooks")

    def _helm(self, release: Release, *arguments: str) -> str:
        where = f"--kubeconfig={self.control_plane.kubeconfig_file}", "-n", release.namespace
        return self.workspace.run("helm", *arguments, *where)

    def _check_schema(self, release: Release, chart: Path) -> None:
        if not (chart / "values.schema.json").is_file():
            return
        with self.workspace.files(ours=dump(release.values)) as folder:
            bare = folder / "chart"
            bare.mkdir()
            for name in ("values.yaml", "values.schema.json"):
                shutil.copy(chart / name, bare)
            header = {"apiVersion": "v2", "name": release.chart_name, "version": "0.0.0"}
            (bare / "Chart.yaml").write_text(dump(header))
            self.workspace.run("helm", "template", "chart", "--values=ours", cwd=folder)

    def _note(self, release: Release, chart: Path | None, is_whole: bool, has_crds: bool) -> None:
        part = f"chart {release.chart_name}"
        if chart is None:
            schemaless = "; CRDs with no schema" if release.known.kinds else ""
            self.coverage.note(part, "unchecked", f"could not be downloaded{schemaless}")
            return
        files = self.upstream.version_in(chart) or release.version
        other = f" (files of {files})" if files != release.version else ""
        if is_whole:
            self.coverage.note(part, "real", f"installed by Helm, no container run{other}")
        else:
            what = "values and CRDs" if has_crds else "values"
            self.coverage.note(part, "checked", f"against its real {what}{other}")
        if release.known.registers_at_runtime and not has_crds:
            self.coverage.note(f"CRDs of {release.chart_name}", "unchecked", "no schema")


def _switched_on(release: Release, crds: list[Document]) -> list[Document]:
    def is_on(kind: str) -> bool:
        if release.chart_name == "cert-manager":
            return bool(dig(release.values, "crds.enabled"))
        if release.chart_name in ("kube-prometheus-stack", "metallb", "rook-ceph"):
            return bool(dig(release.values, "crds.enabled", True))
        if release.chart_name == "cilium" and dig(release.values, "operator.skipCRDCreation"):
            return False
        if kind.startswith("CiliumBGP"):
            return bool(dig(release.values, "bgpControlPlane.enabled"))
        return True

    return [crd for crd in crds if is_on(crd["spec"]["names"]["kind"])]


def _stand_ins(release: Release) -> list[Document]:
    return [*release.known.makes(release.values, release.namespace)] + [
        manifest(
            Ref("v1", "Service", name, release.namespace),
            spec={"ports": [{"name": f"port-{port}", "port": port} for port in ports]},
        )
        for name, ports in release.known.services.items()
    ]
