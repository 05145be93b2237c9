"""What the roster lists: the cluster as one stack file wants it, read from the resource's props."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from talos_stack.settings.values import Version

Props = Mapping[str, Any]


@dataclass(frozen=True)
class Listed:
    name: str
    role: str
    address: str
    pool: str = ""
    boot_address: str = ""
    taints: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, entry: Props) -> "Listed":
        more = entry.get("pool", ""), entry.get("bootAddress", ""), tuple(entry.get("taints", ()))
        return cls(name, entry["role"], entry["address"], *more)

    @property
    def is_control_plane(self) -> bool:
        return self.role == "controlplane"


@dataclass(frozen=True)
class Listing:
    props: Props = field(repr=False)

    @cached_property
    def nodes(self) -> dict[str, Listed]:
        """By name, control planes first: the order of every rollout."""
        listed = (Listed.of(*entry) for entry in self.props["nodes"].items())
        ordered = sorted(listed, key=lambda one: (not one.is_control_plane, one.pool, one.name))
        return {node.name: node for node in ordered}

    @property
    def control_planes(self) -> list[Listed]:
        return [node for node in self.nodes.values() if node.is_control_plane]

    @property
    def talos(self) -> Version:
        return Version.parse(self.props["talosVersion"])

    @property
    def kubernetes(self) -> Version:
        return Version.parse(self.props["kubernetesVersion"])

    def installer(self, name: str) -> str:
        return str(self.props["nodes"][name].get("installer") or self.props["installer"])

    def upgraded_since(self, old: "Listing") -> list[str]:
        staying = (name for name in self.nodes if name in old.nodes)
        return [name for name in staying if old.installer(name) != self.installer(name)]

    def configuration(self, node: Listed) -> tuple[str, list[str]]:
        return self.props["configurations"][node.role], self.props["patches"][node.name]

    def machine(self, name: str) -> tuple[str, str | None]:
        """What tells a node's machine from one in its place, which may get the same address."""
        return self.nodes[name].address, self.props["nodes"][name].get("machine")

    def batches(self, nodes: list[Listed]) -> list[list[Listed]]:
        """Control planes one at a time, then each pool by its `maxUnavailable`."""
        batches: list[list[Listed]] = []
        for node in nodes:
            most = 1 if node.is_control_plane else self.props["maxUnavailable"][node.pool]
            if batches and batches[-1][0].pool == node.pool and len(batches[-1]) < most:
                batches[-1].append(node)
            else:
                batches.append([node])
        return batches
