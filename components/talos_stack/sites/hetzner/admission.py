"""Lets one more address through Hetzner's firewall, for as long as one command runs.

Each run has a firewall of its own, which Pulumi's state knows nothing of, so no two runs write the
same thing. Its label says until when it is needed, and the run keeps moving that time on.
"""

import fcntl
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv4Network
from pathlib import Path

from hcloud.firewalls import (
    BoundFirewall,
    FirewallResource,
    FirewallResourceLabelSelector,
    FirewallRule,
)

from talos_stack.clients import programs
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet, progress, wait_for
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.hetzner.api import HetznerApi, NotFound
from talos_stack.sites.hetzner.firewall import ADMIN_PORTS
from talos_stack.sites.hetzner.pools import group_selector, node_groups, stack_selector

_CLUSTER, _UNTIL = "talos-stack-admits", "talos-stack-until"
_LEASE_SECONDS, _RENEWAL_SECONDS = 300, 60
# Hetzner allows five firewalls on a server, and one is the stack's.
_MOST_AT_ONCE = 4
_SECONDS_FOR_A_TURN, _SECONDS_TO_REMOVE = 1200, 120


class HetznerAdmissions:
    def __init__(self, cluster: str, token: str) -> None:
        self._cluster, self._api = cluster, HetznerApi(token)

    def abandoned(self) -> list[str]:
        """What killed runs have left, each as its address and the firewall's name."""
        return [_described(firewall) for firewall in self._every() if _is_abandoned(firewall)]

    def sweep(self) -> None:
        for firewall in filter(_is_abandoned, self._every()):
            progress(f"Removing {_described(firewall)}, which a killed run has left.")
            self._remove(str(firewall.name))

    @contextmanager
    def admitting(self, stack: StackSettings, source: IPv4Network) -> Iterator[None]:
        name = f"{self._cluster}-admit-{secrets.token_hex(6)}"
        _mark_of(name).parent.mkdir(parents=True, exist_ok=True)
        is_over = threading.Event()
        with _mark_of(name).open("w") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX)
            try:
                firewall = wait_for(
                    "a place in the firewall",
                    lambda: self._create(name, stack, source),
                    _SECONDS_FOR_A_TURN,
                )
                threading.Thread(target=self._renew, args=(firewall, is_over), daemon=True).start()
                yield
            finally:
                is_over.set()
                self._remove(name)

    def _every(self) -> list[BoundFirewall]:
        with self._api.typed_errors():
            return self._api.client.firewalls.get_all(label_selector=f"{_CLUSTER}={self._cluster}")

    def _labels(self) -> dict[str, str]:
        return {_CLUSTER: self._cluster, _UNTIL: str(int(time.time()) + _LEASE_SECONDS)}

    def _create(self, name: str, stack: StackSettings, source: IPv4Network) -> BoundFirewall:
        # An earlier try may have made the firewall, and failed to apply it.
        self._delete(name)
        self.sweep()
        if len(others := self._every()) >= _MOST_AT_ONCE:
            raise NotYet(f"{len(others)} other runs are admitted")
        rules = [
            FirewallRule("in", "tcp", [str(source)], str(port), description=purpose)
            for purpose, port in ADMIN_PORTS.items()
        ]
        # By their labels, servers that the command itself orders are covered too.
        selectors = stack_selector(stack.name), *map(group_selector, node_groups(stack).values())
        servers = [
            FirewallResource("label_selector", label_selector=FirewallResourceLabelSelector(each))
            for each in selectors
        ]
        with self._api.typed_errors():
            # The library declares `labels` as text, and sends a mapping as it is.
            made = self._api.client.firewalls.create(name, rules, self._labels(), servers)  # type: ignore[arg-type]
            for action in made.actions or ():
                action.wait_until_finished()
        return made.firewall

    def _renew(self, firewall: BoundFirewall, is_over: threading.Event) -> None:
        while not is_over.wait(_RENEWAL_SECONDS):
            with suppress(StackError), self._api.typed_errors():
                firewall.update(labels=self._labels())

    def _remove(self, name: str) -> None:
        wait_for(f"the firewall {name} to go", lambda: self._delete(name), _SECONDS_TO_REMOVE)
        _mark_of(name).unlink(missing_ok=True)

    def _delete(self, name: str) -> None:
        """Another run may be removing the same firewall."""
        with suppress(NotFound), self._api.typed_errors():
            if not (firewall := self._api.client.firewalls.get_by_name(name)):
                return
            applied = firewall.applied_to
            for action in firewall.remove_from_resources(applied) if applied else ():
                action.wait_until_finished()
            firewall.delete()


def _mark_of(name: str) -> Path:
    """A file that a run on this machine holds locked for as long as it lives."""
    return programs.cache() / "admissions" / Path(name).name


def _is_abandoned(firewall: BoundFirewall) -> bool:
    try:
        with _mark_of(str(firewall.name)).open() as mark:
            fcntl.flock(mark, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        until = (firewall.labels or {}).get(_UNTIL, "")
        return not until.isdecimal() or int(until) < time.time()
    return True


def _described(firewall: BoundFirewall) -> str:
    sources = {source for rule in firewall.rules or () for source in rule.source_ips or ()}
    return f"the firewall {firewall.name}, for {', '.join(sorted(sources))}"
