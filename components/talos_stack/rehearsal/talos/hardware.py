"""A machine's cards and disks, and whether a configuration fits them.

`talosctl validate` passes a link or a disk that does not exist.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.talos.devices import Card, Drive
from talos_stack.rehearsal.talos.links import Interface, Network, Uplink


@dataclass(frozen=True)
class Hardware:
    cards: tuple[Card, ...]
    drives: tuple[Drive, ...]
    platform_links: dict[str, list[Interface]] = field(default_factory=dict)
    """The links that the platform's metadata sets up, with their addresses."""
    uplink: Uplink | None = None
    """The machine's network, if no platform sets up its links."""
    arch: str = "amd64"

    def network(self, configuration: Configuration | None, series: tuple[int, int]) -> Network:
        """Every link that exists under this configuration and version of Talos."""
        network = Network(self.cards, self.platform_links)
        if configuration:
            network.configure(configuration, has_alias_patterns=series >= (1, 13))
        if (uplink := self.uplink) and configuration:
            network.plug_into(uplink, uplink.leases)
        elif uplink:
            network.plug_into(replace(uplink, vlan=None), [uplink.boot_lease])
        return network

    def install_disk(self, configuration: Configuration) -> Drive | None:
        if selector := configuration.get("machine.install.diskSelector"):
            return next((drive for drive in self.drives if drive.matches(selector)), None)
        path = configuration.get("machine.install.disk")
        return next((drive for drive in self.drives if drive.path == path), None)

    def misfits(
        self, configuration: Configuration, series: tuple[int, int] = (1, 13)
    ) -> Iterator[str]:
        network = self.network(configuration, series)
        yield from dict.fromkeys(network.misfits)
        yield from network.stray_gateways()
        if self.install_disk(configuration) is None:
            install = configuration.get("machine.install", {})
            wanted = install.get("diskSelector") or install.get("disk")
            yield f"the install disk {wanted} does not exist"
