"""The releases that a snapshot has taken back in time.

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
    """The history with such releases as Helm has them now, and each as `namespace/name`."""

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
    found = in_parallel(lambda urn: difference(releases[urn]), releases)
    behind = {urn: releases[urn] | live for urn, live in found.items() if live is not None}
    resources = {**history.resources, **behind}
    return replace(history, resources=resources), set(map(_path, behind.values()))


def revived_releases(api: KubernetesApi, history: History) -> list[str]:
    """Those that the stack had installed, and had removed again after the snapshot."""
    known = set(map(_path, _releases(history).values()))
    known.update(path for found in handovers(history).values() for path in found["releases"])
    running = deployed_everywhere(api).items()
    return sorted(path for path, last in running if EDIT in last.description and path not in known)


def _releases(history: History) -> dict[str, Document]:
    return {urn: found for urn, found in history.resources.items() if f"{RELEASE}::" in urn}


def _path(outputs: Document) -> str:
    return f"{outputs['namespace']}/{outputs['name']}"
