"""The `helm` on PATH. It shows what an upgrade would do, and installs nothing."""

import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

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


def render_upgrade(
    api: KubernetesApi, path: str, chart: Chart, values: Document, kinds: Iterable[str]
) -> Rendered:
    """Renders against the live cluster, which a template may query. `path` is `namespace/name`."""
    namespace, name = path.split("/")
    groups = api.request("GET", "/apis")["groups"]
    versions = [version["groupVersion"] for group in groups for version in group["versions"]]
    with (
        tempfile.TemporaryDirectory() as folder,
        served(Path(folder, "kubeconfig"), api.kubeconfig) as kubeconfig,
    ):
        text = _run(
            *("template", name, *_source(chart), f"--namespace={namespace}", "--values=-"),
            *("--is-upgrade", "--no-hooks", "--include-crds"),
            *("--dry-run=server", f"--kubeconfig={kubeconfig}"),
            f"--kube-version={api.request('GET', '/version')['gitVersion']}",
            f"--api-versions={','.join([*versions, *kinds])}",
            values=values,
        )
    rendered, (_, *parts) = Rendered([], []), _SOURCE.split(text)
    for source, part in zip(parts[::2], parts[1::2], strict=True):
        (rendered.crds if _IN_CRDS.match(source) else rendered.objects).extend(objects_in(part))
    return rendered


def _source(chart: Chart) -> list[str]:
    repository = [f"--repo={chart.repository}"] if chart.repository else []
    return [chart.name, f"--version={chart.version}", *repository]


def _run(*arguments: str, values: Document) -> str:
    given = dump(values)
    try:
        done = subprocess.run(
            ["helm", *arguments], input=given, capture_output=True, text=True, timeout=_SECONDS
        )
    except FileNotFoundError:
        raise StackError("`helm` is not on PATH. `talos-stack tools` has one") from None
    except subprocess.TimeoutExpired:
        raise StackError(f"`helm {arguments[0]}` took more than {_SECONDS} s") from None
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
