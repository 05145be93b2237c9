"""A cluster as plain data, on which the real plan, gates and runner's loop can work in no time.

The model does whatever it is told, however harmful. It only looks, after each step, at whether the
step cost etcd its majority or a volume its last copy.
"""

from dataclasses import dataclass, field, replace

from talos_stack.clients.kubernetes.ceph import Ceph, Daemon
from talos_stack.clients.kubernetes.longhorn import Volume
from talos_stack.clients.talos.talosctl import EtcdMember
from talos_stack.common.errors import StackError
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.observation import Etcd, Kubelet, Machine, Observation, Reach
from talos_stack.lifecycle.storage.ceph import CephStorage
from talos_stack.lifecycle.storage.longhorn import LonghornStorage
from talos_stack.render.differences import Difference
from talos_stack.settings.values import Version


class Killed(Exception):
    """The run ends here, between two steps."""


@dataclass
class Host:
    """A machine with Talos installed."""

    name: str
    role: str
    talos: Version
    kubernetes: Version
    configuration: dict
    stores: tuple
    is_up: bool = True
    has_caught_up: bool = True
    """False from a reboot until time has passed."""
    has_left: bool = False
    """It stays outside etcd until it reboots."""


@dataclass
class Data:
    """A Longhorn volume, or all that Ceph holds."""

    store: str
    wanted: int
    copies: set
    stale: set = field(default_factory=set)


def configuration_of(node):
    """In the model, a node's digest spells out its configuration."""
    return dict(entry.split("=") for entry in node.digest.split())


class Model:
    def __init__(self, state, data):
        self.hosts, self.data = {}, data
        for node in state.nodes:
            self.install(node, state)
        self.members = {node.name for node in state.control_planes}
        self.registered, self.cordoned = set(state.by_name), set()
        self.osds = {node.name for node in state.holders("ceph")}
        self.emptying = {"longhorn": set(), "ceph": set()}
        self.api_server = state.kubernetes
        self.steps_left = None

    def host(self, name):
        return next((host for host in self.hosts.values() if host.name == name), None)

    @property
    def up(self):
        return {host.name for host in self.hosts.values() if host.is_up}

    @property
    def healthy_members(self):
        hosts = self.hosts.values()
        return self.members & {host.name for host in hosts if host.is_up and host.has_caught_up}

    @property
    def has_quorum(self):
        return len(self.healthy_members) > len(self.members) / 2

    def readable(self, data):
        return (data.copies - data.stale) & self.up

    def install(self, node, state):
        versions = state.talos, state.kubernetes
        host = Host(node.name, node.role, *versions, configuration_of(node), node.stores)
        self.hosts.setdefault(node.address, host)

    def stop(self, host):
        host.is_up = host.has_caught_up = False
        for data in self.data.values():
            # The last copy to go down has missed no write.
            if host.name in data.copies and self.readable(data) - {host.name}:
                data.stale.add(host.name)

    def let_time_pass(self):
        """Members catch up, new nodes join, and the storage rebuilds what it can."""
        running = [host for host in self.hosts.values() if host.is_up]
        for host in running:
            host.has_caught_up = True
        if not self.has_quorum:
            return
        for host in (candidate for candidate in running if not candidate.has_left):
            self.registered.add(host.name)
            if host.role == "controlplane" and self.healthy_members == self.members:
                self.members.add(host.name)
            if "ceph" in host.stores and host.name not in self.emptying["ceph"]:
                self.osds.add(host.name)
        for data in (candidate for candidate in self.data.values() if self.readable(candidate)):
            data.stale -= self.up
            data.copies |= set(self._spare_hosts(data)[: max(0, data.wanted - len(data.copies))])

    def _spare_hosts(self, data):
        holders = {host.name for host in self.hosts.values() if data.store in host.stores}
        return sorted((holders & self.up) - data.copies - self.emptying[data.store])

    def health(self, record, wanted):
        known = (*record.departures(wanted), *wanted.nodes)
        planes = {node.name: node for node in known if node.is_control_plane}
        healthy = {name: planes[name] for name in self.healthy_members & planes.keys()}
        if not self.has_quorum or not healthy:
            return Observation(etcd=Etcd(faults=dict.fromkeys(planes, "down")), api_fault="down")
        members = {name: EtcdMember(name, name, "", False) for name in self.members}
        faults = dict.fromkeys(planes.keys() - healthy.keys(), "down")
        return Observation(
            etcd=Etcd(members, healthy, faults),
            kubelets={name: self._kubelet(name) for name in self.registered},
            api_servers=frozenset({self.api_server}),
            storage=(
                LonghornStorage(
                    tuple(self._volume(n) for n, data in self.data.items() if data.store != "ceph"),
                    frozenset(self.emptying["longhorn"]),
                ),
                CephStorage(self._ceph()),
            ),
        )

    def everything(self, record, wanted):
        known = (*record.departures(wanted), *wanted.nodes)
        machines = {node.address: self._machine(node, wanted) for node in known}
        return replace(self.health(record, wanted), machines=machines)

    def _machine(self, node, wanted):
        host, is_wanted = self.hosts.get(node.address), node in wanted.nodes
        if not host or not host.is_up:
            return Machine(Reach.BLANK if is_wanted and not host else Reach.SILENT)
        fields = configuration_of(node).items() - host.configuration.items() if is_wanted else ()
        found = tuple(sorted(Difference(name) for name, _ in fields))
        return Machine(Reach.RUNNING, host.talos, hostname=host.name, differences=found)

    def _kubelet(self, name):
        host, is_drained = self.host(name), name in self.cordoned
        fault = None if host and host.is_up else "is not ready"
        versions = (host.kubernetes, host.talos) if host else ()
        return Kubelet(fault, *versions, is_cordoned=is_drained, is_drained=is_drained)

    def _volume(self, name):
        data = self.data[name]
        good = frozenset(self.readable(data))
        robustness = "healthy" if len(good) >= data.wanted else "degraded" if good else "faulted"
        return Volume(name, data.wanted, frozenset(data.copies), good, robustness)

    def _ceph(self):
        if not (data := self.data.get("ceph")):
            return None
        is_well = len(self.readable(data)) >= data.wanted and self.osds <= self.up
        osds = tuple(Daemon(name, name, name in self.up) for name in sorted(self.osds))
        health = "HEALTH_OK" if is_well else "HEALTH_WARN"
        return Ceph(health, "", "", osds, (), frozenset(self.emptying["ceph"]))

    def carry_out(self, operation, wanted):
        steps = self._steps(operation, wanted)
        while True:
            had_quorum = self.has_quorum and len(self.members) > 1
            stored = [name for name, data in self.data.items() if data.copies - data.stale]
            served = [n for n, data in self.data.items() if self.readable(data) and data.wanted > 1]
            is_done = next(steps, "done") == "done"
            assert self.has_quorum or not had_quorum, f"etcd lost its majority by: {operation}"
            for name in stored:
                data = self.data[name]
                assert data.copies - data.stale, f"{name} lost its last copy by: {operation}"
                assert self.readable(data) or name not in served, f"{name} is down by: {operation}"
            if is_done:
                return
            if self.steps_left == 0:
                raise Killed
            self.steps_left = self.steps_left and self.steps_left - 1

    def _steps(self, operation, wanted):
        yield
        nodes = operation.nodes
        match operation:
            case op.Install():
                for node in nodes:
                    self.install(node, wanted)
            case op.Join() | op.Rejoin():
                for host in self._answering(nodes):
                    host.has_left = host.has_left and isinstance(operation, op.Join)
                self.let_time_pass()
                planes = {node.name for node in nodes if node.is_control_plane}
                if not planes <= self.members or not self.has_quorum:
                    raise StackError("timed out: no join")
            case op.Await():
                self._answering(nodes)
            case op.Stop():
                raise StackError(operation.reason)
            case op.Expel():
                self.members.discard(nodes[0].name)
                self.registered -= {nodes[0].name} if operation.is_rebuilt else set()
            case op.Evacuate():
                yield from self._evacuate(operation, wanted)
            case op.KeepData():
                self.emptying[operation.store].discard(nodes[0].name)
            case op.Remove():
                yield from self._remove(operation)
            case op.Uncordon():
                self.cordoned -= {node.name for node in nodes}
            case op.Rollout():
                yield from self._roll_out(operation, wanted)
            case op.UpgradeKubernetes():
                self.api_server = wanted.kubernetes
                for host in self._answering(wanted.nodes):
                    yield
                    host.kubernetes = wanted.kubernetes

    def _answering(self, nodes):
        hosts = [self.hosts.get(node.address) for node in nodes]
        if not all(host and host.is_up for host in hosts):
            raise StackError("timed out: no answer")
        return hosts

    def _evacuate(self, operation, wanted):
        name, store = operation.nodes[0].name, operation.store
        self.emptying[store].add(name)
        for data in (data for data in self.data.values() if data.store == store):
            yield
            data.wanted = min(data.wanted, operation.most_copies or data.wanted)
            # Longhorn's copies on a dead node are just deleted. Ceph asks whether that is safe.
            if name in data.copies and (operation.is_alive or store == "ceph"):
                self.let_time_pass()
                missing = data.wanted - len(self.readable(data) - {name})
                if missing > len(spare := self._spare_hosts(data)) or not self.readable(data):
                    raise StackError("timed out: nowhere to go")
                data.copies |= set(spare[: max(0, missing)])
            data.copies.discard(name)
            data.stale.discard(name)
        self.osds -= {name} if store == "ceph" else set()

    def _remove(self, operation):
        (node,) = operation.nodes
        if operation.is_alive and (host := self.hosts.get(node.address)) and host.is_up:
            self.cordoned |= {node.name} if operation.drains else set()
            yield
            self.members.discard(node.name)
            host.has_left = node.is_control_plane
            yield
        self.hosts.pop(node.address, None)
        for data in self.data.values():
            data.copies.discard(node.name)
            data.stale.discard(node.name)
        yield
        for names in (self.members, self.registered, self.cordoned, *self.emptying.values()):
            names.discard(node.name)

    def _roll_out(self, operation, wanted):
        hosts, names = self._answering(operation.nodes), {node.name for node in operation.nodes}
        if operation.reboots and operation.drains:
            self.cordoned |= names
            yield
        for node, host in zip(operation.nodes, hosts, strict=True):
            if isinstance(operation, op.Upgrade):
                host.talos = wanted.talos
            elif isinstance(operation, op.Configure):
                host.configuration = configuration_of(node)
            if operation.reboots:
                self.stop(host)
                host.has_left = False
        try:
            yield
        finally:
            for host in hosts:
                host.is_up = True
        self.cordoned -= names if operation.reboots else set()
