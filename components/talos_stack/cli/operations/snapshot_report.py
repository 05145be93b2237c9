"""What `talos-stack backup --test` says of a snapshot."""

from collections.abc import Iterator
from datetime import datetime

from talos_stack.addons.checks import counted, span
from talos_stack.clients.kubernetes.snapshot import Snapshot

# The kinds of object that the report counts, by their names in etcd.
_SHOWN = {
    "namespaces": "namespace",
    "deployments": "Deployment",
    "statefulsets": "StatefulSet",
    "secrets": "Secret",
    "configmaps": "ConfigMap",
    "persistentvolumeclaims": "volume claim",
}


def describe(snapshot: Snapshot, now: datetime) -> Iterator[tuple[str, str]]:
    taken, counts = snapshot.taken_at, snapshot.counts
    yield "snapshot", snapshot.name
    yield "taken", f"{taken:%Y-%m-%d %H:%M} UTC, {span(now - taken)} ago" if taken else "unknown"
    yield "size", f"{len(snapshot.content) / 1e6:.1f} MB"
    yield "Kubernetes", str(snapshot.kubernetes or "unknown")
    yield "nodes", ", ".join(snapshot.nodes) or "none"
    by_kind = ", ".join(counted(counts[resource], noun) for resource, noun in _SHOWN.items())
    yield "objects", f"{counts.total()}, with {by_kind}"
