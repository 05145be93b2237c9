"""What an add-on asks of the rest of the stack."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from talos_stack.common.documents import Document
from talos_stack.references import Computed
from talos_stack.settings.addresses import INGRESS, PRIVATE_INGRESS, ServiceRef
from talos_stack.settings.base import Secret
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.pools import Node

PodSecurity = Literal["restricted", "baseline", "privileged"]


@dataclass(frozen=True)
class Port:
    """Ports of every node that the firewall must open."""

    name: str
    protocol: Literal["tcp", "udp"]
    numbers: tuple[int | str, ...]
    source: Literal["anyone", "cluster"] = "cluster"
    networks: tuple[IpNetwork, ...] = ()
    """Further networks that may reach these ports."""
    settings: tuple[tuple[str, int], ...] = ()
    """Each setting that chooses a port number, with that number. No two may choose the same."""


FLANNEL_TUNNEL = Port("flannel", "udp", (4789,))


@dataclass(frozen=True)
class Endpoint:
    """A Service that the Gateway serves under a host name."""

    name: str
    """The endpoint's key in the output `urls`, and in the login add-on's `protect`."""
    host: str
    """A name in the stack's domain or, with a final dot, a whole name."""
    service: ServiceRef
    port: int
    login: Literal["own", "none", "machines"] = "own"
    """Who checks visitors. With `none`, it is served only behind the login add-on. With
    `machines`, its callers are programs, which could not get past a login page."""
    protected: bool = False
    key: str = ""
    """The setting that holds the host, if the user chose the host."""
    optional: bool = False
    """Whether its add-on also works in a stack that cannot serve it."""
    private: bool = False
    """Whether the private Gateway serves it, where the stack has one. It also serves every
    endpoint with no login."""
    other_names: tuple[str, ...] = ()
    """Further names by which `protect` selects it. Unlike `name`, they do not depend on order."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.other_names

    @property
    def purpose(self) -> str:
        """The purpose of its Gateway's address."""
        return PRIVATE_INGRESS if self.private else INGRESS


@dataclass(frozen=True)
class Needs:
    after: tuple[str, ...] = ()
    """Add-ons that are installed first, where the stack has them."""
    requires: Mapping[str, str] = field(default_factory=dict)
    """Add-ons that the user must name too, each with the reason."""
    foundation: bool = False
    """Every other add-on waits for this one, since no pod can start without it."""
    volumes: bool = False
    """The add-on claims volumes of the default StorageClass."""
    domain: bool = False
    """The add-on works only in a stack that has `dns`."""
    namespaces: Mapping[str, PodSecurity | None] = field(default_factory=dict)
    secrets: tuple[Secret, ...] = ()
    addresses: Mapping[str, ServiceRef] = field(default_factory=dict)
    endpoints: tuple[Endpoint, ...] = ()
    protects: tuple[str, ...] = ()
    """The endpoints, by name, that the add-on puts behind its login."""
    takes_over: tuple[str, ...] = ()
    """The add-ons, by key, that the stack installs once and then leaves to this one."""
    records: Mapping[str, str] = field(default_factory=dict)
    """Hosts that the wildcard does not serve, each with the purpose of its address."""
    aliases: Mapping[str, Computed] = field(default_factory=dict)
    """Purposes whose records point at a name and not at their address, each with that name."""
    extensions: tuple[str, ...] = ()
    """Talos system extensions for every node."""
    ports: tuple[Port, ...] = ()
    talos_patches: tuple[Document, ...] = ()
    control_plane_patches: tuple[Document, ...] = ()
    node_patches: Callable[[Node], Iterable[Document]] = lambda _: ()
