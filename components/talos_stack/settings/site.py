"""The interface that the settings of every site implement."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from ipaddress import IPv4Network
from typing import ClassVar

from talos_stack.common.documents import Document
from talos_stack.references import Pending, address_of
from talos_stack.settings.addresses import API, API_PORT, AddressPlan, Claim, ServiceRef
from talos_stack.settings.base import Secret, Settings
from talos_stack.settings.disks import Disk
from talos_stack.settings.images import TalosImage
from talos_stack.settings.layout import Layout
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.pools import Node, Pool
from talos_stack.settings.routing import Routed, Routing
from talos_stack.settings.values import AddressRange


class SiteSettings(Settings):
    resources: ClassVar[str]
    """The site's subclass of `Site`, as `module:name`. Only `pulumi up` imports it and its SDK."""
    extra: ClassVar[str | None] = None
    """The extra of talos-stack that installs that SDK."""
    rules: ClassVar[tuple[str, ...]] = ()
    """The site's lists of rules, each as `module:name`. They may look at the whole stack."""
    resizer: ClassVar[str | None] = None
    """The site's `Servers`, as `module:name`, if it can give a running node another plan."""
    pool_model: ClassVar[type[Pool]] = Pool
    default_pod_cidr: ClassVar[IPv4Network] = IPv4Network("10.244.0.0/16")
    default_service_cidr: ClassVar[IPv4Network] = IPv4Network("10.96.0.0/12")
    default_install_disk: ClassVar[Disk | None] = Disk(path="/dev/sda")
    platform: ClassVar[str | None] = None
    """The platform whose installer the Image Factory has for this site."""
    boots_any_image: ClassVar[bool] = False
    """Whether the user chooses the platform, a board or Secure Boot."""
    has_firewall: ClassVar[bool] = False
    """Whether a firewall of the site's own stands in front of the nodes."""
    announces: ClassVar[bool] = True
    """Whether a service's address can follow its pods from node to node."""
    has_layer2: ClassVar[bool] = True
    """Whether the nodes of one subnet reach each other with no router between them."""
    proxy_protocol_annotations: ClassVar[Mapping[str, str]] = {}
    """How a Service asks the site's load balancer to send the PROXY header."""
    has_data_disks: ClassVar[bool] = True
    keeps_machines: ClassVar[bool] = False
    """Whether the machines outlive the stack, so that `destroy` must reset them."""
    takes_machines: ClassVar[bool] = False
    """Whether the program makes the machines, and gives them to `Cluster`."""

    steps: ClassVar[Mapping[str, list[str]]] = {"addresses": [], "machines": ["Talos image"]}
    """For `talos-stack graph`: the site's steps, each with the steps that it waits for."""
    metadata_addresses: ClassVar[tuple[str, ...]] = ()
    """The addresses at which a machine can read its user data. Pods are blocked from them."""

    provider: str

    def is_public(self, stack: Layout) -> bool:
        """Whether the internet can reach the nodes."""
        return True

    @property
    def has_service_addresses(self) -> bool:
        """Whether a LoadBalancer Service can get an address, and so whether there is a Gateway."""
        return True

    @abstractmethod
    def subnets(self, node: Node) -> tuple[IpNetwork, ...]:
        """The networks on which this node talks to the others, as far as they are known."""

    @abstractmethod
    def patches(self, node: Node, plan: AddressPlan) -> list[Document]:
        """What the site adds to a node's configuration: links, routes and the API's address."""

    @abstractmethod
    def boot_image(self, image: TalosImage) -> str:
        """The URL of what a machine boots first."""

    def floating_api_address(self) -> str | None:
        """The address that one control plane holds at a time."""
        return address_of(API)

    def api_endpoint(self, stack: Layout) -> str:
        return Pending("https://", address_of(API), f":{API_PORT}")

    def api_clients(self) -> tuple[IpNetwork, ...]:
        """The networks of proxies that reach the Kubernetes API on behalf of others."""
        return ()

    def architecture(self, node: Node) -> str | None:
        """The node's architecture, or None if the user's `image` decides it."""
        return None

    def ipv6_address(self, node: Node) -> str | None:
        return None

    def addresses_of(self, node: Node) -> tuple[str, str]:
        """A node's address, and its address before it is configured. Both are empty until the
        machine exists."""
        return "", ""

    def cards(self, node: Node) -> Iterable[Document]:
        """A selector for each network card that the node's configuration names."""
        return ()

    def routing(self, stack: Layout) -> Routing:
        return Routed()

    def routes_pods(self, stack: Layout) -> bool:
        """Whether the site's own network has a route to each node's pods."""
        return False

    def service_annotations(self, stack: Layout, purpose: str) -> Mapping[str, str]:
        """How the Service of a delegated purpose asks the site's controller for its address."""
        return {}

    def ranges(self, stack: Layout) -> Iterable[tuple[str, IpNetwork | AddressRange]]:
        """The site's ranges with their keys. Pods and services must stay out of them."""
        return ()

    def kernel_args(self, stack: Layout) -> tuple[str, ...]:
        return ()

    def addons(self, stack: Layout) -> Mapping[str, Settings]:
        """The add-ons that the site itself installs in the cluster."""
        return {}

    def address_plan(self, stack: Layout, services: Mapping[str, ServiceRef]) -> AddressPlan:
        return AddressPlan(services)

    def fixed(self, stack: Layout) -> dict[str, str]:
        """The values that only a new cluster can change, by key."""
        return {}

    def hardware(self, node: Node) -> dict[str, str]:
        """The values that only a new machine can change, by key."""
        return {}

    def claims(self, stack: Layout) -> Iterable[Claim]:
        return ()

    def secrets(self) -> tuple[Secret, ...]:
        return ()
