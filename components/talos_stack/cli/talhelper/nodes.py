"""One talhelper node as settings and an ordered list of patches."""

import re
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from typing import Any

from talos_stack.cli.stack_writing.marks import is_secret
from talos_stack.cli.stack_writing.patch import Patch
from talos_stack.cli.stack_writing.pools import ImportedNode, one_or_many
from talos_stack.cli.stack_writing.reading import refusal
from talos_stack.cli.talhelper import extras, fields, images, interfaces, links, user_patches
from talos_stack.cli.talhelper.derived import Derived
from talos_stack.cli.talhelper.interfaces import Attachment
from talos_stack.cli.talhelper.project import Project
from talos_stack.cli.talhelper.talconfig import TalconfigNode
from talos_stack.common.documents import DELETE, is_on, talos_document, without_empty
from talos_stack.settings.addresses import NO_LOAD_BALANCERS
from talos_stack.settings.networks import is_dns_name
from talos_stack.settings.problems import NO_VALUE
from talos_stack.settings.rules.nodes import is_reserved_label

_LINK_KINDS = re.compile(r"(Link|LinkAlias|Bond|Bridge|VLAN|DHCPv[46]|Layer2VIP|DummyLink)Config")


@dataclass(frozen=True)
class Shared:
    """The settings that the stack states once for all nodes."""

    api_address: str | None
    nameservers: list[str]
    run_workloads: bool
    is_dual_stack: bool


class NodeImport:
    def __init__(
        self, project: Project, node: TalconfigNode, key: str, shared_sans: list[str]
    ) -> None:
        self.node = node
        self._project, self._key = project, key
        self._devices = links.named(node.network_interfaces, key)
        self._installer = images.installer(project, node)
        self._fields = fields.template_fields(project, node, self._installer)
        patches = list(fields.patches(project, node, self._fields, shared_sans))
        for given in (*node.patches, *project.config.patches):
            patches += user_patches.read(project, given, self._fields)
        for file in node.extra_manifests:
            given = "@" + file.removeprefix("@")
            patches += user_patches.read(project, given, self._fields, substitute=False)
        self.derived = Derived(project, patches)
        fields.report_unused(project, node)

    @cached_property
    def vip(self) -> str | None:
        """The virtual IP on the node's main link, if settings can describe that link."""
        main = interfaces.main_device(self._devices, self._address)
        return main.vip.ip if main and main.vip.ip and self._by_settings(main.vip.ip) else None

    def finish(self, shared: Shared) -> ImportedNode:
        node, derived = self.node, self.derived
        attachment = self._attachment(shared.api_address if node.control_plane else None)
        hostname = derived.take("machine.network.hostname", node.hostname)
        hostname = derived.take("hostname", hostname, "HostnameConfig") or node.hostname
        for key in ("auto", "$patch"):
            derived.drop(key, "HostnameConfig")
        installer = derived.take("machine.install.image", self._installer) or self._installer
        ours = [Patch.of("links", *attachment.documents)] if attachment.documents else []
        if node.nameservers and node.nameservers != shared.nameservers:
            servers = [{"address": server} for server in node.nameservers]
            ours.append(
                Patch.of("resolvers", talos_document("ResolverConfig", nameservers=servers))
            )
        ours += extras.search_domain(derived, node.disable_search_domain)
        if attachment.subnets and (shared.is_dual_stack or self._has_several_addresses):
            ours += extras.address_choice(derived, node.control_plane)
        labels = self._labels(shared, ours)
        settings = without_empty(
            name=str(hostname).lower(),
            address=one_or_many(attachment.addresses),
            bootAddress=self._boot_address,
            image=images.setting(self._project, node, str(installer)),
            interface=attachment.interface,
            extraInterfaces=attachment.extra_interfaces,
            disks={"install": self._install_disk()},
            labels=labels,
        )
        role, taints = ("controlplane", []) if node.control_plane else ("worker", self._taints())
        patches = ours + derived.patches
        return ImportedNode(
            role, taints, attachment.subnets, attachment.gateways, settings, patches
        )

    @cached_property
    def _listed_addresses(self) -> list[str]:
        given = [text.strip() for text in self.node.ip_address.split(",")]
        return [text for text in given if _is_ipv4(text)]

    @cached_property
    def _address(self) -> str:
        static = list(filter(_is_ipv4, interfaces.static_addresses(self._devices)))
        listed = self._listed_addresses
        leases = any(link.dhcp for device in self._devices for link in (device, *device.vlans))
        on_cards = interfaces.static_addresses(
            [device for device in self._devices if not device.wireguard]
        )
        usable = [
            address for address in listed if address in static or leases or not on_cards
        ] or static
        names = (text.strip() for text in self.node.ip_address.split(","))
        usable = usable or list(filter(is_dns_name, names))
        key = f"{self._key}.ipAddress"
        if not usable:
            fix = "write the IPv4 address or the DNS name at which the node answers."
            raise refusal(key, self.node.ip_address, "has no IPv4 address", fix)
        if self.node.ip_address.strip() != usable[0]:
            self._project.note(f"{key}: the stack reaches this node at {usable[0]}.")
        return usable[0]

    @property
    def _boot_address(self) -> str | None:
        """An `ipAddress` that no link keeps is the machine's address in maintenance mode."""
        listed = self._listed_addresses
        return listed[0] if listed and self._address not in listed else None

    @property
    def _has_several_addresses(self) -> bool:
        all_links = (link for device in self._devices for link in (device, *device.vlans))
        return self._patches_links or sum(len(link.addresses) + link.dhcp for link in all_links) > 1

    @property
    def _patches_links(self) -> bool:
        kinds = (
            str(document.get("kind"))
            for patch in self.derived.patches
            for document in patch.documents
        )
        old_style = self.derived.values("machine.network.interfaces")
        return bool(old_style) or any(map(_LINK_KINDS.fullmatch, kinds))

    def _by_settings(self, api_address: str | None) -> Attachment | None:
        # The settings rename a selected card, so nothing else may refer to its old name.
        aliases = [device.interface for device in self._devices if device.device_selector]
        users = [patch.text for patch in self.derived.patches]
        masters = (
            master for device in self._devices for master in (device.bond, device.bridge) if master
        )
        users += [name for master in masters for name in master.interfaces]
        if any(alias in text for alias in aliases for text in users):
            return None
        # A patch's cards join a bond's in talhelper, and would replace those of a setting.
        adds_cards = self.derived.values("links", "BondConfig")
        if adds_cards or self.derived.values("machine.network.interfaces"):
            return None
        return interfaces.by_settings(self._devices, self._address, api_address)

    def _attachment(self, api_address: str | None) -> Attachment:
        if not self._devices and not self._patches_links:
            return Attachment([self._address], {"dhcp": True})
        return self._by_settings(api_address) or interfaces.by_patches(self._devices, self._address)

    def _labels(self, shared: Shared, patches: list[Patch]) -> dict[str, str]:
        given = self.node.node_labels
        labels = fields.rendered_values(self._project, given or {}, self._fields, "nodeLabels")
        if self.node.control_plane:
            # Talos gives control planes this label, and a stack removes it if they run workloads.
            is_deleted = DELETE in self.derived.values(extras.LABEL_PATH)
            if shared.run_workloads and is_deleted:
                self.derived.drop(extras.LABEL_PATH)
                labels.pop(NO_LOAD_BALANCERS, None)
            elif shared.run_workloads and given is None:
                labels[NO_LOAD_BALANCERS] = ""
            elif not (shared.run_workloads or given is None or is_deleted):
                patches += [] if NO_LOAD_BALANCERS in labels else [extras.load_balancer_label()]
        else:
            self._leave_out_reserved(labels)
        # In a stack file, Pulumi would take `{secure: ...}` for an encrypted value.
        if hidden := {
            key: value for key, value in labels.items() if is_secret(value) or key == "secure"
        }:
            patches.append(Patch.of("labels", {"machine": {"nodeLabels": hidden}}))
        reveal = self._project.secrets.reveal
        return {
            reveal(key, "nodeLabels"): value for key, value in labels.items() if key not in hidden
        }

    def _leave_out_reserved(self, labels: dict[str, str]) -> None:
        patched = [name for given in self.derived.values("machine.nodeLabels") for name in given]
        for name in filter(is_reserved_label, [*labels, *patched]):
            why = "Kubernetes lets no worker give itself this one. Set it with `kubectl label`."
            self._project.leave_out(f"the label {name}", why)
            self.derived.drop(("machine", "nodeLabels", name))
            labels.pop(name, None)

    def _taints(self) -> list[str]:
        taints = self.derived.take("machine.nodeTaints", {}) or {}
        if taints:
            self._project.note(
                "Workers' nodeTaints became their pool's `taints`, which a node gets as it "
                "registers. Kubernetes lets no worker set them later."
            )
        texts = {key: str(rest).removeprefix(":") for key, rest in dict(taints).items()}
        return [f"{key}{'=' if ':' in rest else ':'}{rest}" for key, rest in texts.items()]

    def _install_disk(self) -> Any:
        path = self.derived.take("machine.install.disk", self.node.install_disk)
        selector = self.derived.take(
            "machine.install.diskSelector", self.node.install_disk_selector
        )
        if not path and not selector:
            fix = "name the disk that Talos is installed on, or give an installDiskSelector."
            raise refusal(f"{self._key}.installDisk", NO_VALUE, "is missing", fix)
        if not selector:
            return str(path)
        return {key: str(value) for key, value in selector.items()}


def runs_workloads(project: Project, control_plane: NodeImport) -> bool:
    config = project.config
    allowed = config.allow_scheduling_on_masters or config.allow_scheduling_on_control_planes
    for old_or_new in ("Masters", "ControlPlanes"):
        allowed = control_plane.derived.take(f"cluster.allowSchedulingOn{old_or_new}", allowed)
    return is_on(allowed)


def _is_ipv4(text: str) -> bool:
    try:
        return ip_address(text).version == 4
    except ValueError:
        return False
