"""The part of a restore that brings volumes back. Each storage add-on plans its own steps."""

from collections.abc import Iterator
from functools import partial

from talos_stack.cli.operations.live import LiveStack
from talos_stack.clients.kubernetes.snapshot import Snapshot
from talos_stack.common.waiting import NotYet
from talos_stack.lifecycle import runner
from talos_stack.lifecycle.clients import Clients
from talos_stack.lifecycle.plan import Plan
from talos_stack.lifecycle.storage import KINDS
from talos_stack.lifecycle.storage.base import Access, Loss, Salvage, Storage
from talos_stack.settings.stack import StackSettings


def losses(loss: Loss, stack: StackSettings) -> Iterator[str]:
    for kind in kinds_of(stack):
        yield from kind.losses(loss, stack)


def updated_first(snapshot: Snapshot, stack: StackSettings) -> list[str]:
    """The add-ons that must match the stack file before their volumes can be restored."""
    kinds = kinds_of(stack)
    # A site's controller that still has the snapshot's token or network might keep all pods off
    # a new node.
    controllers = [key for key in stack.site.addons(stack) if kinds and stack.needs[key].foundation]
    return [
        *controllers,
        *(kind.key for kind in kinds if kind.must_be_updated_first(snapshot, stack)),
    ]


def bring_back(before: LiveStack, snapshot: Snapshot, rebuilt: frozenset[str]) -> list[str]:
    """Restores the volumes, and returns what became of each one that was damaged."""
    if not (kinds := kinds_of(before.settings)):
        return []
    locked = LiveStack.locked(before.name, "restore", before.settings.name)
    with locked as live, live.forecast().observer() as observer:
        clients = live.clients(observer, "A step for the volumes")
        loss = Loss(snapshot, observer.wanted, rebuilt)
        return [note for kind in kinds for note in _salvage(kind, loss, clients)]


def _salvage(kind: type[Storage], loss: Loss, clients: Clients) -> tuple[str, ...]:
    runner.run(clients, Plan(operations=tuple(kind.preparations(loss))))
    what = f"what is left of the volumes of addons.{kind.key}"
    salvage = clients.wait(what, partial(_salvage_when_ready, kind, loss, clients))
    runner.run(clients, Plan(operations=salvage.operations))
    return salvage.notes


def _salvage_when_ready(kind: type[Storage], loss: Loss, clients: Clients) -> Salvage:
    salvage = kind.salvage(loss, Access(clients.observer.api, clients.talosctl, clients.wanted))
    if salvage.waits:
        raise NotYet(salvage.waits[0])
    return salvage


def kinds_of(stack: StackSettings) -> list[type[Storage]]:
    return [kind for key, kind in KINDS.items() if key in stack.addons]
