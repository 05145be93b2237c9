"""A project that reaches real machines, driven as a lab is."""

import os
import secrets
import socket
import sys
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path

from support.labs import DrivenLab
from talos_stack.clients.talos.inventory import Inventory
from talos_stack.rehearsal import tools
from talos_stack.rehearsal.plugins import real
from talos_stack.rehearsal.plugins.host import PluginHost
from talos_stack.rehearsal.plugins.model import Plugin
from talos_stack.rehearsal.plugins.talos import TalosStandIn
from talos_stack.rehearsal.project import Project
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.rehearsal.workspace import Workspace


class RealMachines(DrivenLab):
    """It has no proxy and no stand-in, but for a provider plugin that is not installed."""

    def _build(self, source):
        self.workspace = workspace = self._keep(Workspace(tools.programs()))
        folder, timeout = workspace.folder("project"), self.options.node_timeout
        self.project = Project(source, self.stack_name, folder, timeout)
        no_fleet = Fleet(self.steps, IPv4Address(0))
        # The contract's stacks install nothing in Kubernetes, so that plugin is only configured.
        plugins = {
            "talos": TalosStandIn(no_fleet, workspace, lambda: timeout),
            "kubernetes": Plugin,
        }
        home, programs = workspace.folder("pulumi"), workspace.folder("bin")
        self.real_plugins = real.find(plugins, self.options.plugin_folder)
        for name, path in self.real_plugins.items():
            real.install(name, path, home)
            del plugins[name]
        self._keep(PluginHost(plugins, home))
        for name, path in workspace.programs.items():
            (programs / name).symlink_to(path)
        self.environment = workspace.environment | {
            "PATH": os.pathsep.join(
                [str(programs), str(Path(sys.executable).parent), os.environ["PATH"]]
            ),
            "PULUMI_HOME": str(home),
            "PULUMI_BACKEND_URL": workspace.folder("state").as_uri(),
            "PULUMI_CONFIG_PASSPHRASE": secrets.token_urlsafe(),
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        }


def describe(address):
    """A node's entry in a stack file, with its subnet, its gateway and its version of Talos."""
    found = Inventory.ask(address)
    card, own = next(
        (card, IPv4Interface(cidr))
        for card in found.cards
        for cidr in card.addresses
        if cidr.startswith(f"{address}/")
    )
    entry = {
        "address": address,
        "interface": {"name": card.name},
        "disks": {"install": found.system_disk or found.disks[0].path},
    }
    gateway = next(candidate for candidate in found.gateways if ":" not in candidate)
    return entry, {"subnet": str(own.network), "gateway": gateway}, found.version


def own_address(towards):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((towards, 50000))
        return probe.getsockname()[0]
