"""How a site's network learns where service addresses are."""

from dataclasses import dataclass

from talos_stack.references import Pending

MULTIHOP_TTL = 5
PEER_ROUTES = "peerRoutes"
"""The reference to a machine's routes to its BGP neighbors."""


@dataclass(frozen=True)
class Peering:
    """The BGP sessions that every announcing node opens."""

    local_asn: int
    peers: tuple[tuple[str, int], ...]
    """Each router's address and AS number."""
    multihop: bool = False
    has_password: bool = False


@dataclass(frozen=True)
class Bgp:
    peering: Peering | Pending
    """This is a reference if only the running machines know the peering."""
    password: Pending | None
    """None where it is known from the start that the sessions have none."""
    peer_count: int
    """This must be known from the start, since an announcer may need a resource for each peer."""


@dataclass(frozen=True)
class Layer2:
    """One node at a time answers ARP for each address."""


@dataclass(frozen=True)
class Routed:
    """The site brings each address to a node by itself, so nothing is announced."""


Routing = Bgp | Layer2 | Routed
