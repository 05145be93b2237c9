"""One whole rehearsal: preview, up, checks, no changes, destroy."""

import json
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.rehearsal import audits, tools
from talos_stack.rehearsal.lab import Lab
from talos_stack.rehearsal.report import Phase, Report

_SECRET_OUTPUTS = ("kubeconfig", "talosconfig", "credentials")
_COUNTS = re.compile(r"^ +[-+~ ]*(\d+ (?:to )?(?:create|update|delete|replace|unchanged)d?)$", re.M)


class Rehearsal:
    def __init__(self, lab: Lab, announce: Callable[[str], None]) -> None:
        self._lab, self._announce = lab, announce
        self.report = Report(lab.stack_name, _describe(lab))

    def perform(self) -> Report:
        lab, report = self._lab, self.report
        try:
            self._pulumi("preview", "preview")
            self._pulumi("up", "up", "--yes", "--skip-preview")
            report.timeline = list(lab.steps.journal)
            outputs = json.loads(lab.pulumi("stack", "output", "--json", "--show-secrets"))
            report.outputs = {key: outputs[key] for key in outputs if key not in _SECRET_OUTPUTS}
            self._audit("check the cluster", outputs, audits.WHILE_UP)
            self._pulumi("preview again", "preview", "--expect-no-changes", "--diff")
            if lab.project.settings().cluster.deletion_protection:
                lab.pulumi(
                    "config", "set", "--path", "talos-stack:cluster.deletionProtection", "false"
                )
                self._pulumi("lift protection", "up", "--yes", "--skip-preview")
            self._pulumi("destroy", "destroy", "--yes", "--skip-preview")
            self._audit("check what is left", outputs, audits.AFTERWARDS)
        except StackError as error:
            report.error = str(error)
            noticed = lab.steps.events("defect", "refused")
            report.noticed = list(
                dict.fromkeys(
                    f"{event.subject}: {event.detail or 'not in the lab'}" for event in noticed
                )
            )
            report.logs = str(_keep_logs(lab))
        report.warnings = list(dict.fromkeys(event.detail for event in lab.steps.events("warning")))
        _note_fixed_parts(lab)
        report.parts = list(lab.coverage.parts.values())
        return report

    @contextmanager
    def _phase(self, name: str) -> Iterator[Phase]:
        self._announce(name)
        phase, start = Phase(name), time.monotonic()
        self.report.phases.append(phase)
        try:
            yield phase
            phase.passed = True
        finally:
            phase.seconds = round(time.monotonic() - start, 1)

    def _pulumi(self, name: str, *arguments: str) -> None:
        with self._phase(name) as phase:
            command = "pulumi", *arguments, "--non-interactive", "--color=never", "--parallel=64"
            done = self._lab.run(*command, stderr=subprocess.STDOUT)
            (self._lab.workspace.logs / f"{name.replace(' ', '-')}.log").write_text(done.stdout)
            phase.summary = ", ".join(_COUNTS.findall(done.stdout))
            if done.returncode:
                raise StackError(_diagnostics(done.stdout))

    def _audit(self, name: str, outputs: Document, which: dict[str, audits.Audit]) -> None:
        with self._phase(name) as phase:
            verdicts = audits.audit(self._lab, outputs, which)
            self.report.checks += verdicts
            phase.summary = (
                f"{sum(not verdict.problems for verdict in verdicts)} of {len(verdicts)} hold"
            )
            if problems := [problem for verdict in verdicts for problem in verdict.problems]:
                raise StackError("\n".join(problems))


def _diagnostics(output: str) -> str:
    section = re.search(r"^Diagnostics:\n(.*?)(^\S|\Z)", output, re.MULTILINE | re.DOTALL)
    return section[1].rstrip() if section else "\n".join(output.splitlines()[-40:])


def _keep_logs(lab: Lab) -> Path:
    kept = tools.cache() / "logs" / lab.workspace.root.name.removeprefix("talos-stack-")
    shutil.copytree(lab.workspace.logs, kept, dirs_exist_ok=True)
    (kept / "lab.log").write_text(lab.steps.as_text())
    return kept


def _describe(lab: Lab) -> str:
    stack = lab.project.settings()
    count, cluster = len(stack.nodes), stack.cluster
    nodes = f"{count} node{'s' * (count != 1)} on {lab.site.title}"
    return f"{nodes}, Talos {cluster.talos_version}, Kubernetes {cluster.kubernetes_version}"


def _note_fixed_parts(lab: Lab) -> None:
    def version(name: str) -> str:
        return f"{name} {'.'.join(map(str, tools.version_of(name, lab.workspace.programs[name])))}"

    note = lab.coverage.note
    note("Engine, state, this program", "real", version("pulumi"))
    note("Talos secrets, patches, validation", "real", version("talosctl"))
    note(
        "Kubernetes API, PodSecurity, CRDs",
        "real",
        f"{version('kube-apiserver')}, {version('etcd')}",
    )
    note("Talos nodes", "stand-in", "stage, version, configuration, etcd membership")
    stack = lab.project.settings()
    dns = stack.dns.provider if stack.dns else "no DNS"
    note("Site and DNS", "stand-in", f"{lab.site.title}, {dns}")
    if stack.cni == "none":
        note("Pod network", "stand-in", "the lab plays whoever installs it")
    if endpoint := lab.site.foreign_endpoint():
        note("API endpoint", "stand-in", f"the lab plays whatever leads from {endpoint.netloc}")
    for event in lab.steps.events("unchecked"):
        note(event.detail, "unchecked", f"this kind is newer than {version('talosctl')}")
    if lab.real_plugins:
        note("Real provider plugins", "real", ", ".join(sorted(lab.real_plugins)))
    if lab.stand_in_plugins:
        note("Provider plugins", "stand-in", ", ".join(lab.stand_in_plugins))
    note("Kubelets, containers, packets", "not run", "")
