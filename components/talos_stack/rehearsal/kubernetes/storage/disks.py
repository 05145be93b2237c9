"""The machines' data disks, as one storage system sees them."""

from collections.abc import Hashable

from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.rehearsal.talos.machine import Machine


class Disks:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self.steps = fleet, fleet.steps
        self.failed: str | None = None
        """The node whose disk has failed for now."""
        self._copying: dict[Hashable, bool] = {}
        self._lost: set[str] = set()

    def machines(self) -> dict[str, Machine]:
        """The machines by node name. If two share a name, the first that works is used."""
        named = (machine for machine in self._fleet.machines[::-1] if machine.configuration)
        return {
            machine.name: machine for machine in sorted(named, key=lambda machine: machine.works)
        }

    def exists(self, machine: Machine) -> bool:
        """False once the machine was released, or was reset and so left the cluster."""
        return machine in self._fleet.machines and machine.configuration is not None

    def serves(self, machine: Machine) -> bool:
        return self.exists(machine) and machine.works and machine.name != self.failed

    def has_copied(self, what: Hashable, node: str, step: str = "copy-data") -> bool:
        """Starts the step on the first call, and returns True exactly once when it ends."""
        if self.failed:
            return False
        if what not in self._copying:
            self._copying[what] = False
            self.steps.later(step, node, lambda: self._copying.update({what: True}))
            return False
        return self._copying[what] and self._copying.pop(what)

    def lose(self, what: str, why: str) -> None:
        if what not in self._lost:
            self._lost.add(what)
            self.steps.record("data-lost", what, why)
