"""The steps of a plan. Each describes itself, and may be run twice."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from talos_stack.clients.talos.authorities import Stage
from talos_stack.lifecycle.state import NodeState
from talos_stack.render.differences import Difference
from talos_stack.settings.problems import join_names
from talos_stack.settings.values import Version


@dataclass(frozen=True)
class Operation(ABC):
    nodes: tuple[NodeState, ...]
    """The nodes that the operation works on at the same time."""

    reveals: ClassVar[bool] = False
    """Afterwards there is more to observe, so the rest is planned again."""

    @property
    def names(self) -> str:
        return join_names([node.name for node in self.nodes])

    @property
    def ends_the_plan(self) -> bool:
        return self.reveals

    @abstractmethod
    def action(self) -> str: ...

    def __str__(self) -> str:
        return f"{self.names or 'The cluster'}: {self.action()}."


@dataclass(frozen=True)
class Install(Operation):
    stages: tuple[Stage, ...] = ()
    """While the CAs are being rotated, the stage that each node starts with."""

    def action(self) -> str:
        if not all(node.boots_at for node in self.nodes):
            return "install Talos on a new machine"
        addresses = join_names([node.boots_at for node in self.nodes])
        return f"install Talos on the blank machine at {addresses}"


@dataclass(frozen=True)
class Bootstrap(Operation):
    def action(self) -> str:
        return "start etcd, and so a new cluster"


@dataclass(frozen=True)
class ClearEtcd(Operation):
    def action(self) -> str:
        return "delete what etcd holds, and reboot. All else on the disks stays"


@dataclass(frozen=True)
class RestoreEtcd(Operation):
    snapshot: str = ""
    restore: str = ""
    """The restore's ID. It is stored in the cluster, so that a retry keeps this etcd."""
    content: bytes = field(default=b"", repr=False, compare=False)

    def action(self) -> str:
        return f"start etcd from {self.snapshot}"


@dataclass(frozen=True)
class Forget(Operation):
    def action(self) -> str:
        return "delete the Node, which the snapshot has and the stack file does not"


@dataclass(frozen=True)
class Reconnect(Operation):
    """A kubelet registers only as it starts, and a Node can never name another machine."""

    def action(self) -> str:
        return "restart the kubelet, and replace the Node if that is of an earlier machine"


@dataclass(frozen=True)
class Join(Operation):
    is_first: bool = False
    """In a new cluster no node is ready before the pod network, so it only has to register."""
    reveals = True

    def action(self) -> str:
        return "join the cluster"


@dataclass(frozen=True)
class Rejoin(Operation):
    reveals = True

    def action(self) -> str:
        return "reboot, to become a member of etcd again"


@dataclass(frozen=True)
class Await(Operation):
    """With no nodes, it waits for etcd and the Kubernetes API."""

    reason: str = ""
    reveals = True

    def action(self) -> str:
        return f"wait until it is back, since {self.reason}"


@dataclass(frozen=True)
class Stop(Operation):
    """The run can do the operations before this one, and no more."""

    reason: str = ""

    def action(self) -> str:
        return f"stop here, since {self.reason}"


@dataclass(frozen=True)
class Expel(Operation):
    is_rebuilt: bool = False
    """Its Node goes too, so that the machine in its place registers afresh."""

    def action(self) -> str:
        return "forget its old machine" if self.is_rebuilt else "remove its dead member from etcd"


@dataclass(frozen=True)
class StorageOperation(Operation):
    """A step on one node, which a storage add-on carries out."""

    store: str = ""

    @property
    def title(self) -> str:
        return self.store.title()

    @property
    def goal(self) -> str:
        """What the run waits for."""
        return f"{self.title} to use {self.names} again"


@dataclass(frozen=True)
class Evacuate(StorageOperation):
    is_alive: bool = True
    """Whether the copies can still be read."""
    most_copies: int | None = None
    """The lower number of copies that the user has allowed."""
    disks: tuple[str, ...] = ()
    """The disks to empty, where the node goes on with others. The default is all of them."""

    @property
    def goal(self) -> str:
        return f"{self.title}'s copies to leave {self.names}"

    def action(self) -> str:
        copies, disks = f"its {self.title} copies", " and ".join(self.disks)
        fewer = f", keeping at most {self.most_copies} of each" if self.most_copies else ""
        if not self.is_alive:
            where = f" on {disks}" if disks else ""
            return f"give up {copies}{where}, and have {self.title} make others{fewer}"
        return f"move {copies} {f'off {disks}' if disks else 'to the other nodes'}{fewer}"


@dataclass(frozen=True)
class KeepData(StorageOperation):
    def action(self) -> str:
        return f"stop moving {self.title}'s copies away, since it stays"


@dataclass(frozen=True)
class UseDisks(StorageOperation):
    def action(self) -> str:
        return f"have {self.title} use what disks.{self.store} names"


@dataclass(frozen=True)
class Remove(Operation):
    is_alive: bool = True
    drains: bool = True
    is_replaced: bool = False
    """Another machine takes its name."""
    keeps_machine: bool = False

    @property
    def ends_the_plan(self) -> bool:
        return self.is_replaced

    def action(self) -> str:
        if not self.is_alive:
            wipe = ". Wipe it before it starts again" if self.keeps_machine else ""
            return f"remove it, though it does not answer{wipe}"
        steps = ["drain"] * self.drains + ["leave etcd"] * self.nodes[0].is_control_plane
        fate = "reset it" if self.keeps_machine else "release the machine with its disks"
        return f"remove it: {', '.join([*steps, fate])}"


@dataclass(frozen=True)
class Uncordon(Operation):
    def action(self) -> str:
        return "take pods again, after a drain that was not finished"


@dataclass(frozen=True)
class Pull(Operation):
    def action(self) -> str:
        return "pull the new installer, all at once"


@dataclass(frozen=True)
class Validate(Operation):
    def action(self) -> str:
        return "validate the new configuration, all at once"


@dataclass(frozen=True)
class Rollout(Operation):
    """An operation after which its nodes have to be healthy again."""

    drains: bool = True
    is_repair: bool = False
    """Its node is unhealthy already. The usual gate would block the change that repairs it."""

    @property
    def reboots(self) -> bool:
        return True

    @property
    def ends_the_plan(self) -> bool:
        return self.is_repair

    def _how(self) -> str:
        first = ", first since it is not healthy" if self.is_repair else ""
        reboot = "with a drain and a reboot" if self.drains else "with a reboot"
        return f", {reboot if self.reboots else 'with no reboot'}{first}"


@dataclass(frozen=True)
class Upgrade(Rollout):
    before: Version | None = None
    after: Version | None = None

    def action(self) -> str:
        if not self.before or not self.after or self.before == self.after:
            return f"upgrade Talos to a new image{self._how()}"
        verb = "downgrade" if self.after < self.before else "upgrade"
        return f"{verb} Talos from {self.before} to {self.after}{self._how()}"


@dataclass(frozen=True)
class Reboot(Rollout):
    def action(self) -> str:
        return "drain and reboot" if self.drains else "reboot"


@dataclass(frozen=True)
class Resize(Rollout):
    before: str = ""
    """The plan that the servers have now."""

    def action(self) -> str:
        if self.before == (after := self.nodes[0].plan):
            return "start its server, which an unfinished resize has left off"
        steps = ", ".join(["drain"] * self.drains + ["shut down", "change the type", "start"])
        return f"resize from {self.before} to {after}: {steps}. The disk keeps its size"


@dataclass(frozen=True)
class Configure(Rollout):
    differences: tuple[Difference, ...] = ()
    needs_reboot: bool = False
    is_quiet: bool = False
    """The change affects nothing that runs, so it has no gate before or after it."""

    @property
    def reboots(self) -> bool:
        return self.needs_reboot

    @property
    def is_tried(self) -> bool:
        return any(difference.is_network for difference in self.differences)

    def action(self) -> str:
        if not self.differences:
            return "drop the configuration that an unfinished run left for the next boot"
        trial = ". The network changes are kept only if it still answers" if self.is_tried else ""
        fields = join_names([str(difference) for difference in self.differences], most=40)
        return f"change {fields}{self._how()}{trial}"


@dataclass(frozen=True)
class Rotate(Rollout):
    """Changes the CAs in a node's live configuration, and nothing else in it."""

    drains: bool = False
    stage: Stage = Stage.ACCEPTS_BOTH
    listens: bool = True
    """Its kubelet restarts, and has to be heard from again."""
    looks_again: bool = False

    @property
    def reboots(self) -> bool:
        return False

    @property
    def ends_the_plan(self) -> bool:
        return self.looks_again

    def action(self) -> str:
        return {
            Stage.ACCEPTS_BOTH: "accept the new certificate authorities beside the old",
            Stage.ISSUES_NEW: "get certificates from the new authorities",
            Stage.NEW: "drop the old certificate authorities",
        }[self.stage]


@dataclass(frozen=True)
class RestartPods(Operation):
    restore: str = ""
    """The ID of the restore that calls for it. Without one, it is part of a rotation."""
    authority: str = field(default="", repr=False)
    """The CA that the pods are to find after that restore, in PEM."""

    def action(self) -> str:
        stale = "know another etcd or CA" if self.restore else "hold the old CA"
        return f"restart each workload with a service account of its own, whose pods {stale}"


@dataclass(frozen=True)
class AwaitVolumes(Operation):
    def action(self) -> str:
        keys = sorted({f"disks.{use}" for node in self.nodes for use in node.volumes})
        return f"wait until Talos has made {' and '.join(keys)} ready"


@dataclass(frozen=True)
class Recycle(Operation):
    def action(self) -> str:
        return "drain and delete this outdated autoscaled server"


@dataclass(frozen=True)
class UpgradeKubernetes(Operation):
    before: Version | None = None
    after: Version | None = None
    rewrites: bool = False
    """`talosctl` drops an empty list of search domains, which the next plan puts back."""

    @property
    def ends_the_plan(self) -> bool:
        return self.rewrites

    def action(self) -> str:
        verb = "downgrade" if self.before and self.after and self.after < self.before else "upgrade"
        return f"{verb} Kubernetes from {self.before} to {self.after}"


@dataclass(frozen=True)
class Retaint(Operation):
    before: tuple[str, ...] = ()

    def action(self) -> str:
        return f"set the taints to {', '.join(self.nodes[0].taints) or 'none'}"


@dataclass(frozen=True)
class Verify(Operation):
    """Only its gate does anything."""

    storage: bool = False

    def action(self) -> str:
        return "see that all is healthy"
