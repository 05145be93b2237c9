"""The releases that a restored snapshot has rolled back.

A refresh cannot show this. The provider merges Helm's values into those of the state, and so never
misses one that was added after the snapshot.
"""

from dataclasses import replace

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.helm_records import deployed, deployed_everywhere, revisions
from talos_stack.common.documents import Document
from talos_stack.common.waiting import in_parallel
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.platform.changes import are_same
from talos_stack.lifecycle.platform.contents import EDIT
from talos_stack.lifecycle.platform.recorded import RELEASE, handovers


def as_restored(api: KubernetesApi, history: History) -> tuple[History, set[str]]:
    """Returns the history with Helm's view of each rolled-back release, and their paths."""

    def difference(outputs: Document) -> Document | None:
        running = deployed(revisions(api, _path(outputs)))
        if running is None:
            return {}
        described = outputs.get("description") or running.description
        if described == running.description and are_same(
            running.values, outputs.get("values") or {}
        ):
            return None
        is_ours = EDIT in running.description or running.description.startswith("files ")
        return {"values": running.values, "description": running.description if is_ours else ""}

    releases = _releases(history)
    differences = in_parallel(lambda urn: difference(releases[urn]), releases)
    behind = {urn: releases[urn] | live for urn, live in differences.items() if live is not None}
    resources = {**history.resources, **behind}
    return replace(history, resources=resources), set(map(_path, behind.values()))


def revived_releases(api: KubernetesApi, history: History) -> list[str]:
    """The releases that were removed after the snapshot, and that the restore has brought back."""
    recorded_paths = set(map(_path, _releases(history).values()))
    recorded_paths.update(
        path for handover in handovers(history).values() for path in handover["releases"]
    )
    running = deployed_everywhere(api).items()
    return sorted(
        path for path, last in running if EDIT in last.description and path not in recorded_paths
    )


def _releases(history: History) -> dict[str, Document]:
    return {urn: outputs for urn, outputs in history.resources.items() if f"{RELEASE}::" in urn}


def _path(outputs: Document) -> str:
    return f"{outputs['namespace']}/{outputs['name']}"
