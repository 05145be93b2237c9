"""The model cluster with what a restore has to deal with: etcd's data, Nodes and their machines."""

from dataclasses import dataclass, replace

from support.model import Killed, Model
from talos_stack.common.errors import StackError
from talos_stack.lifecycle import operations as op
from talos_stack.settings.values import Version


@dataclass(frozen=True)
class Snapshot:
    machines: dict
    """The machine that each Node names."""
    kubernetes: Version
    name: str = "snapshot"
    content: bytes = b""

    @property
    def nodes(self):
        return sorted(self.machines)


class LossModel(Model):
    def __init__(self, state, data):
        self.ids = {}
        """Each host's machine."""
        super().__init__(state, data)
        self.named = dict(self.ids)
        self.emptied = set()
        """The members of etcd that have lost their data."""
        self.unheard = set()
        """The kubelets that registered with an etcd that is gone."""
        self.snapshot, self.restored_by = None, None

    def take_snapshot(self):
        named = {name: self.named[name] for name in self.registered}
        self.snapshot = Snapshot(named, self.api_server)

    def lose(self, node):
        self.hosts.pop(node.address)
        self.emptied.add(node.name)
        self.unheard.discard(node.name)
        for data in self.data.values():
            data.copies.discard(node.name)
        self.data = {name: data for name, data in self.data.items() if data.copies}

    def install(self, node, state):
        super().install(node, state)
        self.ids[node.name] = node.machine

    @property
    def healthy_members(self):
        return super().healthy_members - self.emptied

    def let_time_pass(self):
        for host in (host for host in self.hosts.values() if host.is_up):
            host.has_caught_up = True
        if self.has_quorum:
            # Talos replaces the member of the same name.
            self.emptied -= self.up
        unregistered = self.unheard - self.registered
        super().let_time_pass()
        self.registered -= unregistered
        self.named = {name: self.named.get(name) or self.ids[name] for name in self.registered}

    def _kubelet(self, name):
        return replace(super()._kubelet(name), provider_id=f"site://{self.named[name]}")

    def carry_out(self, operation, wanted):
        """A restore is no place for a quorum. It only must not cost a copy of any volume."""
        if not isinstance(operation, op.ClearEtcd | op.RestoreEtcd | op.Forget | op.Reconnect):
            super().carry_out(operation, wanted)
            return
        for _ in self._restoring(operation):
            if self.steps_left == 0:
                raise Killed
            self.steps_left = self.steps_left and self.steps_left - 1

    def _restoring(self, operation):
        yield
        for node in operation.nodes:
            match operation:
                case op.ClearEtcd():
                    self._answering([node])
                    self.emptied.add(node.name)
                case op.RestoreEtcd():
                    yield from self._start_etcd(node, operation.restore)
                case op.Forget():
                    self.registered.discard(node.name)
                case op.Reconnect():
                    if not self.has_quorum:
                        raise StackError("timed out: no API")
                    if node.is_named_wrongly_by(f"site://{self.named.get(node.name)}"):
                        self.registered.discard(node.name)
                        self.named.pop(node.name, None)
                        self.unheard.add(node.name)
                        yield
                    self.unheard.discard(node.name)
            yield

    def _start_etcd(self, node, restore):
        self._answering([node])
        assert not (self.members - self.emptied) & self.up, (
            "a second etcd was started beside the first"
        )
        assert self.restored_by != restore, "etcd was restored twice, and lost what came between"
        self.members, self.emptied = {node.name}, set()
        self.registered, self.named = set(self.snapshot.machines), dict(self.snapshot.machines)
        self.unheard, self.cordoned = set(self.up), set()
        yield
        self.restored_by = restore
