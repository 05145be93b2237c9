"""etcd's members and quorum. One real etcd holds the data for all of them."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.machine import Machine


@dataclass(frozen=True)
class Member:
    id: int
    name: str
    address: str
    machine: Machine

    @property
    def is_up(self) -> bool:
        return self.machine.works and self.machine.etcd_id == self.id


class Membership:
    def __init__(self) -> None:
        self.members: dict[int, Member] = {}
        self._leader = 0

    @property
    def up(self) -> list[Member]:
        return [member for member in list(self.members.values()) if member.is_up]

    @property
    def has_quorum(self) -> bool:
        return len(self.up) > len(self.members) / 2

    @property
    def leader(self) -> int:
        if not self.has_quorum:
            return 0
        if self._leader not in {member.id for member in self.up}:
            self._leader = self.up[0].id
        return self._leader

    def found(self, machine: Machine) -> None:
        self.members.clear()
        self._add(machine)

    def admit(self, machines: Iterable[Machine]) -> None:
        """A control plane with no data joins by itself, in place of any member of its name."""
        for machine in machines:
            waiting = machine.is_control_plane and machine.etcd_id is None and machine.may_join_etcd
            if waiting and machine.works and self.has_quorum:
                for stale in [
                    member for member in self.members.values() if member.name == machine.hostname
                ]:
                    del self.members[stale.id]
                taken = {member.address for member in self.members.values()}
                if _peer_address(machine) not in taken:
                    self._add(machine)

    def member_on(self, machine: Machine) -> Member:
        if not machine.is_control_plane:
            raise Refusal("etcd is only available on control plane nodes", "UNIMPLEMENTED")
        member = self.members.get(machine.etcd_id or 0)
        if member is None or not member.is_up:
            raise Refusal("context deadline exceeded: etcd is not running", "DEADLINE_EXCEEDED")
        return member

    def remove(self, member_id: int) -> None:
        if not self.has_quorum:
            raise Refusal("etcdserver: no leader", "UNAVAILABLE")
        if member_id not in self.members:
            raise Refusal("etcdserver: member not found", "NOT_FOUND")
        staying = [member for member in self.up if member.id != member_id]
        if len(staying) <= (len(self.members) - 1) / 2:
            raise Refusal("etcdserver: unhealthy cluster", "UNAVAILABLE")
        del self.members[member_id]

    def forfeit(self, member: Member) -> str:
        if len(self.members) == 1:
            raise Refusal("cannot forfeit leadership, only one member")
        if self.leader != member.id:
            return ""
        # Like Talos, this picks the first other member, even if that member is down.
        heir = next(other for other in self.members.values() if other is not member)
        if not heir.is_up:
            raise Refusal("etcdserver: request timed out, leader transfer took too long")
        self._leader = heir.id
        return heir.name

    def _add(self, machine: Machine) -> None:
        machine.etcd_id = secrets.randbits(63) + 1
        member = Member(machine.etcd_id, machine.hostname, _peer_address(machine), machine)
        self.members[member.id] = member


def _peer_address(machine: Machine) -> str:
    return str(next(iter(machine.addresses_within("cluster.etcd.advertisedSubnets")), None))
