"""Runs `helm`, to see what an upgrade would do, and to upgrade a release that is adopted."""

import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from talos_stack.clients import programs
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.helm_records import objects_in
from talos_stack.common.documents import Document, dump, leaves
from talos_stack.common.errors import StackError
from talos_stack.common.pipes import served
from talos_stack.settings.pins import Chart

_SECONDS = 180
_SOURCE = re.compile(r"(?m)^---\n# Source: (.+)$")
_IN_CRDS = re.compile(r"[^/]+(/charts/[^/]+)*/crds/")


class Rendered(NamedTuple):
    objects: list[Document]
    crds: list[Document]
    """The objects in the chart's `crds/`, which Helm installs once and never upgrades."""


def render(
    api: KubernetesApi,
    path: str,
    chart: Chart,
    values: Document,
    kinds: Iterable[str],
    is_upgrade: bool = True,
) -> Rendered:
    """Renders against the live cluster, which a template may query. `path` is `namespace/name`."""
    groups = api.request("GET", "/apis")["groups"]
    versions = [version["groupVersion"] for group in groups for version in group["versions"]]
    flags = (
        *(f"--is-upgrade={str(is_upgrade).lower()}", "--no-hooks", "--include-crds"),
        *("--dry-run=server", f"--kube-version={api.request('GET', '/version')['gitVersion']}"),
        f"--api-versions={','.join([*versions, *kinds])}",
    )
    text = _on_release("template", api, path, chart, values, flags, _SECONDS)
    rendered, (_, *parts) = Rendered([], []), _SOURCE.split(text)
    for source, part in zip(parts[::2], parts[1::2], strict=True):
        (rendered.crds if _IN_CRDS.match(source) else rendered.objects).extend(objects_in(part))
    return rendered


def upgrade(api: KubernetesApi, path: str, chart: Chart, values: Document, seconds: float) -> None:
    flags = "--reset-values", f"--timeout={seconds:.0f}s"
    _on_release("upgrade", api, path, chart, values, flags, seconds + _SECONDS)


def _on_release(
    command: str,
    api: KubernetesApi,
    path: str,
    chart: Chart,
    values: Document,
    flags: Iterable[str],
    seconds: float,
) -> str:
    namespace, name = path.split("/")
    with (
        tempfile.TemporaryDirectory() as folder,
        served(Path(folder, "kubeconfig"), api.kubeconfig) as kubeconfig,
    ):
        where = f"--namespace={namespace}", f"--kubeconfig={kubeconfig}"
        arguments = command, name, *_source(chart), *where, "--values=-", *flags
        return _run(*arguments, values=values, seconds=seconds)


def _source(chart: Chart) -> list[str]:
    repository = [f"--repo={chart.repository}"] if chart.repository else []
    return [chart.name, f"--version={chart.version}", *repository]


def _run(*arguments: str, values: Document, seconds: float) -> str:
    given = dump(values)
    try:
        done = subprocess.run(
            [programs.command("helm"), *arguments],
            input=given,
            capture_output=True,
            text=True,
            timeout=seconds,
        )
    except FileNotFoundError:
        raise StackError("`helm` is not installed. `talos-stack tools` installs one") from None
    except subprocess.TimeoutExpired:
        raise StackError(f"`helm {arguments[0]}` took more than {seconds:.0f} s") from None
    if done.returncode:
        message = done.stderr.rpartition("Error: ")[2].partition("\n\nUse --debug")[0]
        # A template's error may quote a value, and any value may be a secret.
        for _, value in leaves(values):
            message = (
                message.replace(value, "[value]")
                if isinstance(value, str) and value[5:]
                else message
            )
        raise StackError(f"`helm {arguments[0]}` failed: {' '.join(message.split())}")
    return done.stdout
