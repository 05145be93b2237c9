"""How Cilium and MetalLB hand out and announce addresses, read from their custom resources."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address
from itertools import product
from typing import ClassVar

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.lab import Lab
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.settings.addresses import NO_LOAD_BALANCERS
from talos_stack.settings.values import AddressRange


def selects(selector: Document | None, labels: Mapping[str, str]) -> bool:
    """Whether a Kubernetes label selector matches. An absent selector matches everything."""

    def holds(term: Document) -> bool:
        value = labels.get(term["key"])
        is_match = value in term["values"] if "values" in term else value is not None
        return is_match == (term["operator"] in ("In", "Exists"))

    exact = dig(selector, "matchLabels", {}).items() <= labels.items()
    return exact and all(map(holds, dig(selector, "matchExpressions", ())))


@dataclass(frozen=True)
class Pool:
    name: str
    ranges: list[AddressRange]
    admits: Callable[[Document], bool]
    preferred: bool = False

    def __contains__(self, address: str) -> bool:
        return any(IPv4Address(address) in address_range for address_range in self.ranges)


@dataclass(frozen=True)
class Announcer(ABC):
    lab: Lab
    annotation: ClassVar[str]
    """The annotation with which a Service asks for a specific address."""

    @abstractmethod
    def pools(self) -> list[Pool]: ...

    def requested_by(self, service: Document) -> str | None:
        wanted: str | None = dig(service, ("metadata", "annotations", self.annotation))
        return wanted

    @abstractmethod
    def silence(self, service: Document, address: str) -> Iterator[str]:
        """Why the network would not learn of the address."""

    def _values(self, chart: str) -> Document:
        release = self.lab.cluster.releases.of_chart(chart)
        return release.values if release else {}

    def _machines(self, selector: Document | None) -> list[Machine]:
        nodes = self.lab.cluster.every("v1", "Node")
        names = {
            Ref.of(node).name for node in nodes if selects(selector, node["metadata"]["labels"])
        }
        return [machine for machine in self.lab.fleet.machines if machine.name in names]


class Cilium(Announcer):
    annotation = "lbipam.cilium.io/ips"

    def _specs(self, kind: str, version: str = "v2") -> dict[str, Document]:
        resources = self.lab.cluster.every(f"cilium.io/{version}", f"Cilium{kind}")
        return {
            Ref.of(resource).name: resource["spec"] | {"metadata": resource["metadata"]}
            for resource in resources
        }

    def pools(self) -> list[Pool]:
        def block(given: Document) -> AddressRange:
            return AddressRange.parse(given.get("cidr") or f"{given['start']}-{given['stop']}")

        values = self._values("cilium")
        is_default = dig(values, "defaultLBServiceIPAM", "lbipam") == "lbipam"
        if not (is_default and dig(values, "enableLBIPAM", True)):
            return []
        return [
            Pool(
                name,
                [block(entry) for entry in spec["blocks"]],
                partial(_matches, spec.get("serviceSelector")),
            )
            for name, spec in self._specs("LoadBalancerIPPool").items()
        ]

    def silence(self, service: Document, address: str) -> Iterator[str]:
        values, site = self._values("cilium"), self.lab.site
        announced = False
        for policy in self._specs("L2AnnouncementPolicy", "v2alpha1").values():
            is_on = dig(values, "l2announcements.enabled") and policy.get("loadBalancerIPs")
            if is_on and _matches(policy.get("serviceSelector"), service):
                machines = self._machines(policy.get("nodeSelector"))
                announced |= any(site.reaches_by_layer2(machine, address) for machine in machines)
        for config in self._specs("BGPClusterConfig").values():
            for instance in config["bgpInstances"]:
                for peer in instance["peers"]:
                    settings = self._specs("BGPPeerConfig").get(peer["peerConfigRef"]["name"], {})
                    session = instance["localASN"], peer["peerAddress"], peer["peerASN"]
                    ttl = settings.get("ebgpMultihop", 1)
                    for machine in self._machines(config.get("nodeSelector")):
                        announced |= self._advertises(settings, service)
                        for why in site.bgp_problems(machine, *session, ttl):
                            yield f"{machine.name}: {why}"
        if not announced:
            yield "no node announces it"

    def _advertises(self, peer_settings: Document, service: Document) -> bool:
        return any(
            "LoadBalancerIP" in dig(entry, "service.addresses", ())
            and "selector" in entry
            and _matches(entry["selector"], service)
            for family in peer_settings.get("families", ())
            for advertisement in self._specs("BGPAdvertisement").values()
            if "advertisements" in family
            and selects(family["advertisements"], advertisement["metadata"].get("labels", {}))
            for entry in advertisement["advertisements"]
        )


def _matches(selector: Document | None, service: Document) -> bool:
    metadata = service["metadata"]
    special = {f"io.kubernetes.service.{key}": metadata[key] for key in ("name", "namespace")}
    return selects(selector, metadata.get("labels", {}) | special)


class Metallb(Announcer):
    annotation = "metallb.io/loadBalancerIPs"

    def _specs(self, kind: str, version: str = "v1beta1") -> dict[str, Document]:
        resources = self.lab.cluster.every(f"metallb.io/{version}", kind)
        return {resource["metadata"]["name"]: resource.get("spec", {}) for resource in resources}

    def pools(self) -> list[Pool]:
        def admits(only: Document, service: Document) -> bool:
            namespace, labels = Ref.of(service).namespace, dig(service, "metadata.labels", {})
            is_selected = any(
                selects(selector, labels) for selector in only.get("serviceSelectors", [{}])
            )
            return is_selected and namespace in only.get("namespaces", [namespace])

        values = self._values("metallb")
        # With a class, MetalLB serves only Services that name it, and none in the lab does.
        if values.get("loadBalancerClass") or not dig(values, "controller.enabled", True):
            return []
        return [
            Pool(
                name,
                [AddressRange.parse(text) for text in spec["addresses"]],
                partial(admits, spec.get("serviceAllocation", {})),
                preferred="serviceAllocation" in spec,
            )
            for name, spec in self._specs("IPAddressPool").items()
        ]

    def silence(self, service: Document, address: str) -> Iterator[str]:
        site = self.lab.site
        speaking = {"matchExpressions": [{"key": NO_LOAD_BALANCERS, "operator": "DoesNotExist"}]}
        has_speaker = dig(self._values("metallb"), "speaker.enabled", True)
        machines = self._machines(speaking) if has_speaker else []
        peers = self._specs("BGPPeer", "v1beta2") if self._specs("BGPAdvertisement") else {}
        for peer, machine in product(peers.values(), machines):
            session = peer["myASN"], peer["peerAddress"], peer["peerASN"]
            for why in site.bgp_problems(machine, *session, 255 if peer["ebgpMultiHop"] else 1):
                yield f"{machine.name}: {why}"
        by_arp = self._specs("L2Advertisement") and any(
            site.reaches_by_layer2(machine, address) for machine in machines
        )
        if not (by_arp or (peers and machines)):
            yield "no node announces it"


def announcer_of(lab: Lab) -> Announcer:
    return Metallb(lab) if lab.cluster.releases.of_chart("metallb") else Cilium(lab)
