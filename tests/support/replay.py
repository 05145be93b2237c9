"""Fills a lab with all that a saved state describes, under the IDs and addresses that it names."""

import json
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Interface
from itertools import count
from urllib.parse import urlsplit

from support.labs import DrivenLab
from support.states import PASSPHRASE
from support.waits import finished, until
from talos_stack.clients.kubernetes import bundles
from talos_stack.common.documents import dig, load_all
from talos_stack.common.manifests import CRD, Ref, served_kinds
from talos_stack.lifecycle.packing import unpacked
from talos_stack.rehearsal.dns.zones import Key, RecordSet
from talos_stack.rehearsal.kubernetes.downloads import Downloads
from talos_stack.rehearsal.kubernetes.releases import Release
from talos_stack.rehearsal.network.web import Request
from talos_stack.rehearsal.plugins.model import revealed
from talos_stack.rehearsal.talos import factory
from talos_stack.rehearsal.talos.configuration import Configuration, patched
from talos_stack.rehearsal.talos.machine import Stage


@contextmanager
def lab_of(saved, folder):
    options = {"environment": PASSPHRASE, "secrets": saved.secrets}
    with DrivenLab(folder, saved.sections, saved.stack, **options) as lab:
        lab.pulumi("stack", "import", given=saved.with_a_fit_client())
        Replay(lab, revealed(saved.resources)).run()
        yield lab


class Replay:
    """It runs no provider of the product's, whose changes the state is there to catch."""

    def __init__(self, lab, resources):
        self._lab, self._resources = lab, resources
        self._plugins = {name: make() for name, make in lab.site.plugins().items()}
        rosters = (
            unpacked(resource["outputs"])
            for resource in resources
            if resource["type"].endswith(":Roster")
        )
        self._roster = next(rosters, None)
        self._configured = []

    def run(self):
        if "hcloud" in self._plugins:
            # New IDs and addresses must not meet those of the state.
            self._lab.site.cloud._numbers = count(100)
        for resource in self._resources:
            package, kind = resource["type"].partition(":")[0], resource["type"].rpartition(":")[2]
            by_package = {
                "hcloud": self._hcloud,
                "equinix-metal": self._equinix,
                "command": self._create,
                "kubernetes": self._kubernetes,
            }
            by_kind = {
                "Schematic": self._schematic,
                "ConfigurationApply": self._node,
                "Roster": self._cluster,
                "PowerDnsZone": self._zone,
                "PowerDnsKey": self._key,
                "DnsRecord": self._record,
                "Bundle": self._bundle,
                "ServedKinds": self._served_kinds,
            }
            if package in by_package:
                by_package[package](resource)
            elif kind in by_kind and resource.get("custom"):
                by_kind[kind](resource["outputs"])
        until(lambda: all(machine.works for machine in self._configured))

    def _create(self, resource):
        plugin = self._plugins[resource["type"].partition(":")[0]]
        return plugin.resource(resource["type"]).create(resource["inputs"])

    def _hcloud(self, resource):
        things, outputs = self._lab.site.cloud.things, resource["outputs"]
        identity, made = self._create(resource)
        thing = things[resource["id"]] = things.pop(identity) | {key: outputs[key] for key in made}
        if machine := thing.get("machine"):
            _move(machine, "eth0", [IPv4Interface(outputs["ipv4Address"])])

    def _equinix(self, resource):
        site, outputs = self._lab.site, resource["outputs"]
        identity, _ = self._create(resource)
        for things in (site.devices, site.blocks, site.sessions):
            if identity in things:
                things[resource["id"]] = things.pop(identity)
        if resource["id"] in site.blocks:
            site.blocks[resource["id"]] = outputs["network"]
        if machine := site.devices.get(resource["id"]):
            networks = [
                IPv4Interface((network["address"], network["cidr"]))
                for network in outputs["networks"]
            ]
            _move(machine, "bond0", networks)

    def _schematic(self, outputs):
        factory.register(self._lab.fleet, outputs["schematic"])

    def _configure(self, name, role, boot_address):
        machine = self._lab.fleet.at(boot_address or self._roster["addresses"][name])
        until(lambda: machine.stage is Stage.MAINTENANCE)
        parts = self._roster["configurations"][role], self._roster["patches"][name]
        self._lab.fleet.configure(machine, Configuration(patched(*parts, self._lab.workspace)))
        self._configured.append(machine)

    def _node(self, outputs):
        machine = self._lab.fleet.at(outputs["node"])
        until(lambda: machine.stage is Stage.MAINTENANCE)
        text = outputs["machineConfiguration"]
        if self._roster:
            # The provider sends only the first configuration, and the roster every later one.
            role = Configuration(text).get("machine.type")
            parts = self._roster["configurations"][role], self._roster["patches"][machine.label]
            text = patched(*parts, self._lab.workspace)
        self._lab.fleet.configure(machine, Configuration(text))
        self._configured.append(machine)

    def _cluster(self, outputs):
        lab = self._lab
        # From release 0.2.0 on, the roster sends each first configuration too.
        for node in json.loads(outputs.get("state", "{}")).get("nodes", ()):
            self._configure(node["name"], node["role"], node.get("boot_address"))
        until(lambda: all(machine.works for machine in self._configured))
        lab.fleet.bootstrap(
            next(machine for machine in self._configured if machine.is_control_plane)
        )
        until(lambda: lab.cluster.control_plane.is_up)
        until(lambda: len(lab.cluster.every("v1", "Node")) == len(self._configured))

    def _zone(self, outputs):
        zone = self._lab.dns.zones.create(name := f"{outputs['name']}.", outputs["owner"])
        servers = frozenset(f"{nameserver}." for nameserver in outputs["nameservers"])
        zone.records[name, "NS"] = RecordSet(3600, servers)

    def _key(self, outputs):
        zones = self._lab.dns.zones
        zones.keys[f"{outputs['name']}."] = Key(outputs["algorithm"], outputs["secret"])
        zones.by_name[f"{outputs['zone']}."].metadata = {
            "TSIG-ALLOW-DNSUPDATE": [outputs["name"]],
            "ALLOW-DNSUPDATE-FROM": ["0.0.0.0/0", "::/0"],
        }

    def _record(self, outputs):
        records = self._lab.dns.zones.by_name[f"{outputs['zone']}."].records
        name, ttl, kind = f"{outputs['name']}.", outputs["ttl"], outputs.get("type", "A")
        label = "_talos-stack" if kind == "A" else "_talos-stack-ipv6"
        records[name, kind] = RecordSet(ttl, frozenset(outputs["served"]))
        owner = RecordSet(ttl, frozenset([f'"owner={outputs["owner"]}"']))
        records[f"{label}.{name.replace('*', '_wildcard')}", "TXT"] = owner

    def _bundle(self, outputs):
        lab, url = self._lab, urlsplit(outputs["source"])
        downloads = Downloads(lab.upstream, lab.coverage, lab.project.settings)
        _, text = downloads(Request("GET", url.hostname, url.path, {}, {}, b""))
        objects = bundles.patched(load_all(text), load_all(outputs["patches"]))
        for document in objects:
            finished(partial(lab.cluster.api.apply, document, "talos-stack"))
        kinds = [
            kind
            for definition in objects
            if definition["kind"] == CRD
            for kind in served_kinds(definition)
        ]
        finished(partial(lab.cluster.api.check_serves, kinds))

    def _served_kinds(self, outputs):
        kinds = [Ref(*kind.split()) for kind in outputs["kinds"]]
        finished(partial(self._lab.cluster.api.check_serves, kinds))

    def _kubernetes(self, resource):
        cluster, inputs = self._lab.cluster, resource["inputs"]
        if resource["type"].endswith("helm.sh/v3:Release"):
            where = (inputs[key] for key in ("name", "namespace", "chart", "version"))
            repository = dig(inputs, "repositoryOpts.repo")
            cluster.install(Release(*where, repository, inputs.get("values", {})))
        else:
            finished(partial(cluster.apply, inputs, "pulumi-kubernetes"))


def _move(machine, link, addresses):
    links = machine.hardware.platform_links | {link: addresses}
    machine.hardware = replace(machine.hardware, platform_links=links)
    machine.boot_address = str(addresses[0].ip)
