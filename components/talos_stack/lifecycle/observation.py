"""What the nodes, etcd, Kubernetes and the storage report at one moment, or fail to report."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum

from talos_stack.clients.talos.authorities import Stage
from talos_stack.clients.talos.inventory import Disk, Inventory
from talos_stack.clients.talos.talosctl import EtcdMember
from talos_stack.clients.talos.volumes import Layout
from talos_stack.lifecycle.servers import Server
from talos_stack.lifecycle.state import ClusterState, NodeState
from talos_stack.lifecycle.storage import KINDS
from talos_stack.lifecycle.storage.base import Storage
from talos_stack.render.differences import Difference
from talos_stack.render.ingress import Ingress
from talos_stack.settings.values import Version


class Reach(Enum):
    RUNNING = "answers"
    BLANK = "is in maintenance mode"
    SILENT = "does not answer"
    UNASKED = "was not asked"


@dataclass(frozen=True)
class Machine:
    """What the Talos API says at one address."""

    reach: Reach = Reach.UNASKED
    talos: Version | None = None
    schematic: str | None = None
    """Empty for an image from no factory, and None where it was not asked."""
    hostname: str | None = None
    differences: tuple[Difference, ...] = ()
    """The differences between its live configuration and the wanted one."""
    is_unsaved: bool = False
    """It would boot with another configuration: one is staged, or on trial."""
    hardware: Inventory | None = None
    stage: Stage = Stage.OLD
    """Its stage in a rotation of the CAs. `differences` leaves out the changes of later stages."""
    layout: Layout | None = None
    ingress: Ingress | None = None
    """The firewall of its wanted configuration, where that was compared."""
    disks: tuple[Disk, ...] | None = None
    """Asked only of a node that gives whole disks to an add-on."""


@dataclass(frozen=True)
class Kubelet:
    """What Kubernetes says of one node."""

    fault: str | None = None
    version: Version | None = None
    talos: Version | None = None
    schematic: str | None = None
    installer: str | None = None
    """The installer image of the last upgrade that talos-stack made."""
    taints: frozenset[str] = frozenset()
    is_cordoned: bool = False
    is_drained: bool = False
    """Whether talos-stack cordoned the node."""
    provider_id: str = ""
    public_address: str = ""
    internal_address: str = ""

    @property
    def takes_pods(self) -> bool:
        is_tainted = any(not taint.endswith(":PreferNoSchedule") for taint in self.taints)
        return not (self.fault or self.is_cordoned or is_tainted)


@dataclass(frozen=True)
class Etcd:
    members: Mapping[str, EtcdMember] = field(default_factory=dict)
    healthy: Mapping[str, NodeState] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)
    leader: str | None = None

    @property
    def voters(self) -> set[str]:
        return {name for name, member in self.members.items() if not member.is_learner}

    @property
    def has_quorum(self) -> bool:
        return self.survives_without(())

    def survives_without(self, names: Collection[str]) -> bool:
        return len((self.voters & self.healthy.keys()) - set(names)) > len(self.voters) / 2

    @property
    def fault(self) -> str | None:
        """Why not every member is a healthy voter."""
        for name, member in self.members.items():
            if name in self.faults:
                return f"etcd on {name} is not healthy ({self.faults[name]})"
            if member.is_learner or name not in self.healthy:
                state = "is still catching up" if member.is_learner else "is not in the stack file"
                return f"the etcd member {name} {state}"
        return None if self.has_quorum else f"etcd has no quorum ({self.sick})"

    @property
    def sick(self) -> str:
        names = {*self.faults, *(self.members.keys() - self.healthy)}
        return f"not healthy: {', '.join(sorted(names))}"


@dataclass(frozen=True)
class Observation:
    machines: Mapping[str, Machine] = field(default_factory=dict)
    """By the node's address."""
    etcd: Etcd = field(default_factory=Etcd)
    kubelets: Mapping[str, Kubelet] | None = None
    """By name. None where the Kubernetes API did not answer."""
    api_fault: str = ""
    api_servers: frozenset[Version] = frozenset()
    storage: tuple[Storage, ...] = ()
    client: Version | None = None
    """The `talosctl` in use."""
    servers: Mapping[str, Server] | None = None
    """By the node's name. None where the site cannot resize them, or did not answer."""
    site_fault: str = ""

    def machine(self, node: NodeState) -> Machine:
        return self.machines.get(node.address, Machine())

    def server(self, node: NodeState) -> Server | None:
        return (self.servers or {}).get(node.name)

    def kubelet(self, name: str) -> Kubelet:
        unknown = "is unknown, as the Kubernetes API does not answer"
        missing = Kubelet(unknown if self.kubelets is None else "has not registered")
        return (self.kubelets or {}).get(name, missing)

    def store(self, key: str) -> Storage:
        """An add-on that was not asked holds nothing."""
        return next((store for store in self.storage if store.key == key), None) or KINDS[key]()

    @property
    def stores(self) -> list[Storage]:
        return [self.store(key) for key in KINDS]

    @property
    def unusable_storage(self) -> dict[str, str]:
        """The nodes that are ready, and whose pods cannot get their volumes, each with why."""
        reasons = (entry for store in self.storage for entry in store.unusable_on().items())
        return {name: reason for name, reason in reasons if not self.kubelet(name).fault}

    @property
    def waiting_volumes(self) -> frozenset[str]:
        return frozenset(reason for store in self.storage for reason in store.waiting())

    def volume_faults(self, node: NodeState) -> dict[str, str]:
        layout = self.machine(node).layout
        faults = layout.faults if layout else {}
        return {use: faults[use] for use in node.volumes if use in faults}

    def is_registered(self, name: str) -> bool:
        return name in (self.kubelets or ())

    def autoscaled(self, wanted: ClusterState) -> list[NodeState]:
        """The nodes that an autoscaler has made, which only Kubernetes lists."""
        return [
            NodeState(name, "worker", kubelet.public_address, machine=kubelet.provider_id)
            for name, kubelet in (self.kubelets or {}).items()
            if name.startswith(wanted.autoscaled) and name not in wanted.by_name
        ]

    def talos_of(self, node: NodeState) -> Version | None:
        return self.machine(node).talos or self.kubelet(node.name).talos

    @property
    def is_running(self) -> bool:
        """Whether there is any sign that etcd has been bootstrapped."""
        return bool(self.etcd.members or self.etcd.healthy or self.kubelets)
