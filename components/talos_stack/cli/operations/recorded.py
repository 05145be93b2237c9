"""What the state records of each cluster, for the commands of a program that has no stack file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.lifecycle.history import DYNAMIC, History
from talos_stack.lifecycle.packing import unpack
from talos_stack.settings.problems import suggest
from talos_stack.settings.reading import StackConfig, read
from talos_stack.settings.stack import StackSettings, full_key


@dataclass(frozen=True)
class RecordedCluster:
    name: str
    prefix: str
    source: Document | None = field(repr=False)
    """The recorded settings and secrets, or None if the cluster comes from the stack file."""

    @property
    def secrets(self) -> Mapping[str, str]:
        return dict(self.source["secrets"]) if self.source else {}

    def settings(self) -> StackSettings:
        """The settings of the last `pulumi up` that was not refused."""
        assert self.source, "the stack file holds the settings of any other"
        values = {full_key(key): section for key, section in self.source["sections"].items()}
        secret_keys = frozenset(map(full_key, self.secrets))
        config = StackConfig(self.name, values, secret_keys, has_file=False, is_recorded=True)
        return read(config).settings


def chosen_cluster(history: History, stack: str, name: str | None) -> RecordedCluster | None:
    """The cluster that `name` selects, or None if the state records no cluster."""
    clusters = {
        guard["name"]: RecordedCluster(
            guard["name"], resource.removesuffix("data"), unpack(guard.get("source"))
        )
        for resource, guard in history.every(f"{DYNAMIC}DataGuard").items()
        if "name" in guard
    }
    if name is None and len(clusters) > 1:
        raise StackError(
            f"The stack {stack} has the clusters {', '.join(sorted(clusters))}. "
            "Fix: choose one with `--cluster NAME`."
        )
    if name is None or not clusters:
        return next(iter(clusters.values()), None)
    if name not in clusters:
        raise StackError(
            f"--cluster {name}: is not a cluster of the stack {stack}. "
            f"Fix: {suggest(name, clusters)}"
        )
    return clusters[name]
