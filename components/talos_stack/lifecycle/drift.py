"""What a refresh finds: how the nodes differ from what the last successful run left.

It is the plan that `status` makes, at a cost that hardly grows with the nodes. A few calls fetch
every configuration, and only a node whose fingerprint does not match is then asked in depth.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.clients.talos.volumes import fault_in
from talos_stack.common.documents import load_all
from talos_stack.lifecycle import stored
from talos_stack.lifecycle.observation import Observation, Reach
from talos_stack.lifecycle.observer import Observer
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.servers import servers_of
from talos_stack.lifecycle.state import ClusterState, NodeState, Record
from talos_stack.render.generator import Generator


class Configurations:
    """The whole configurations that follow from a roster's unpacked props."""

    def __init__(self, props: Mapping[str, Any]) -> None:
        self._props, self._generator = props, Generator()
        self._assembled: dict[str, str] = {}

    def parts(self, node: NodeState) -> tuple[str, list[str]]:
        return self._props["configurations"].get(node.role), self._props["patches"].get(node.name)

    def of(self, node: NodeState) -> str:
        if node.name not in self._assembled:
            self._assembled[node.name] = self._generator.configuration(*self.parts(node))
        return self._assembled[node.name]

    def fingerprint(self, node: NodeState, configuration: str) -> str:
        """Hashes the parts too, so a fingerprint from before an edit matches nothing."""
        content = json.dumps([self.parts(node), load_all(configuration)], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:24]

    def fingerprints(self, state: ClusterState, earlier: Mapping[str, str]) -> dict[str, str]:
        """Fingerprints the wanted configurations, so that a manual edit always shows as drift."""
        kept = {name: earlier[name] for name in state.by_name if name in earlier}
        return kept | {
            name: self.fingerprint(state.by_name[name], configuration)
            for name, configuration in self._assembled.items()
            if name in state.by_name
        }


@dataclass(frozen=True)
class Drift:
    state: ClusterState
    """The recorded state, with each blank machine marked."""
    findings: tuple[str, ...]
    """Empty where nothing differs."""
    suspects: tuple[str, ...]
    """The nodes that the next run has to ask in depth."""
    missed_api: bool


def find_drift(props: Mapping[str, Any], talosctl: Talosctl) -> Drift:
    """Takes a roster's unpacked outputs. A cluster that does not answer is a finding."""
    recorded, configurations = stored.state_in(props), Configurations(props)
    fingerprints: Mapping[str, str] = props.get("fingerprints", {})
    # The takeover has succeeded, or there would be no record of it.
    state = replace(recorded, is_adopting=False)

    def is_intended(node: NodeState, configuration: str) -> bool:
        return configurations.fingerprint(node, configuration) == fingerprints.get(node.name)

    servers = servers_of(state, props["secrets"])
    with Observer(Record(state), state, talosctl, configurations.of, servers=servers) as observer:
        cleared = set(_as_recorded(state, observer.health(), talosctl, is_intended))
        seen = observer.everything(also=state.by_name.keys() - cleared)
    return judge(recorded, seen)


def judge(recorded: ClusterState, seen: Observation) -> Drift:
    nodes = tuple(
        replace(node, is_blank=seen.machine(node).reach is Reach.BLANK) for node in recorded.nodes
    )
    state = replace(recorded, nodes=nodes, is_adopting=False)
    planned = plan(Record(state), state, seen)
    findings = [*planned.refusals, *planned.lines()]
    # The plan does not mention an unhealthy control plane that it has no way to repair.
    if not findings and seen.etcd.fault:
        findings.append(f"{seen.etcd.fault}.")
    for node in () if findings else state.control_planes:
        if fault := seen.kubelet(node.name).fault:
            findings.append(f"{node.name} {fault}.")
    machines = {node.name: seen.machine(node) for node in nodes}
    suspects = (
        name
        for name, machine in machines.items()
        if machine.differences or machine.is_unsaved or machine.reach is Reach.SILENT
    )
    return Drift(
        replace(recorded, nodes=nodes), tuple(findings), tuple(suspects), seen.kubelets is None
    )


def _as_recorded(
    state: ClusterState,
    seen: Observation,
    talosctl: Talosctl,
    is_intended: Callable[[NodeState, str], bool],
) -> Iterator[str]:
    """The nodes that show the intended configuration, active and saved, and working volumes."""
    if not seen.etcd.healthy or not seen.kubelets:
        return
    through = next(iter(seen.etcd.healthy.values())).address
    # A hosted site's firewall lets one node reach another only at its internal address.
    kubelets = {node: seen.kubelet(node.name) for node in state.nodes}
    addresses = {
        node: kubelet.internal_address
        for node, kubelet in kubelets.items()
        if kubelet.internal_address and not kubelet.fault
    }
    with_volumes = [address for node, address in addresses.items() if node.volumes]
    configurations = talosctl.get_from_many(through, list(addresses.values()), "machineconfig")
    volumes = talosctl.get_from_many(through, with_volumes, "volumestatuses")
    for node, address in addresses.items():
        texts = set(configurations.get(address, {}).values())
        has_volumes = not any(fault_in(volumes.get(address, {}), use) for use in node.volumes)
        if texts and has_volumes and all(is_intended(node, text) for text in texts):
            yield node.name
