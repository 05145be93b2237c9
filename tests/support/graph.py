"""The program's resource graph, under Pulumi's mocks."""

import asyncio
import contextvars
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import pulumi
from pulumi.runtime import mocks, rpc

from support import stacks
from talos_stack import Cluster, Machine
from talos_stack.clients.talos import offline
from talos_stack.common.documents import load_all
from talos_stack.lifecycle.packing import unpacked
from talos_stack.rehearsal.plugins import talos_secrets
from talos_stack.rehearsal.plugins.model import revealed
from talos_stack.rehearsal.talos.factory import schematic_id
from talos_stack.runtime.tracebacks import tell_once

_CLIENT = {"caCertificate": "ca", "clientCertificate": "crt", "clientKey": "key"}
NEIGHBOR = {
    "addressFamily": 4,
    "customerAs": 65000,
    "peerAs": 65530,
    "peerIps": ["169.254.255.2", "169.254.255.1"],
    "multihop": True,
    "md5Enabled": False,
}


@cache
def _secrets():
    """Real ones, since the program has the real `talosctl` generate configurations from them."""
    (bundle,) = load_all(offline.throw_away_secrets())
    return {"machineSecrets": talos_secrets.from_file(bundle, str), "clientConfiguration": _CLIENT}


@dataclass
class Registered:
    kind: str
    name: str
    inputs: dict
    secret_inputs: set
    request: Any

    @property
    def label(self):
        return f"{self.kind} {self.name}"


class _World(pulumi.runtime.Mocks):
    def __init__(self, answers):
        self.calls, self._answers = [], answers

    def new_resource(self, args):
        number = zlib.crc32(args.name.encode()) % 251
        private = {"address": f"10.0.{number}.1", "gateway": f"10.0.{number}.0", "family": 4}
        outputs = {
            "Secrets": _secrets(),
            "Kubeconfig": {"kubeconfigRaw": "kubeconfig"},
            "ReservedIpBlock": {"network": f"203.0.113.{number}"},
            "Device": {
                "accessPublicIpv4": f"198.18.0.{number}",
                "networks": [
                    private | {"public": True, "gateway": "198.18.0.0"},
                    private | {"public": False},
                ],
            },
            "FloatingIp": {"ipAddress": f"203.0.113.{number}"},
            "LoadBalancer": {"ipv4": f"203.0.113.{number}"},
            "Server": {"ipv4Address": f"198.18.0.{number}"},
            "Vm": {"address": f"192.0.2.{20 + sum(args.name.encode()) % 200}"},
            "VmLegacy": {"networkDevices": [{"macAddress": f"bc:24:11:00:00:{number:02x}"}]},
            "RandomId": {"hex": "0123"},
            "RandomPassword": {"result": f"generated {args.name}"},
            "Intent": {"revision": 1, "departed": []},
            "BackupKey": {"identity": "AGE-SECRET-KEY-1", "recipient": "age1"},
        }
        kind = args.typ.rpartition(":")[2]
        identity = str(number) if args.typ.startswith("hcloud:") else f"{args.name}-id"
        if kind == "Schematic":
            identity = schematic_id(load_all(args.inputs["schematic"])[0])
        return identity, args.inputs | outputs.get(kind, {})

    def call(self, args):
        name = args.token.rpartition(":")[2]
        self.calls.append((args.token, revealed(args.args)))
        if name in self._answers:
            return self._answers[name]()
        return {
            "readStackResourceOutputs": {"outputs": {}},
            "getProject": {"bgpConfigs": [{"status": "enabled"}]},
            "getDeviceBgpNeighbors": {"bgpNeighbors": [NEIGHBOR]},
            "getConfiguration": {"talosConfig": "talosconfig"},
        }[name]


class _Monitor(mocks.MockMonitor):
    def __init__(self, world):
        super().__init__(world)
        self.registered = {}

    def RegisterResource(self, request):
        response = super().RegisterResource(request)
        inputs = rpc.deserialize_properties(request.object)
        secret = {key for key, value in inputs.items() if rpc.is_rpc_secret(value)}
        kind = request.type.rpartition(":")[2]
        self.registered[response.urn] = Registered(
            kind, request.name, unpacked(revealed(inputs)), secret, request
        )
        return response


def servers_for(nodes):
    """Machines that a program makes with a provider of its own choice."""
    machines = {}
    for node in nodes:
        server = pulumi.CustomResource("any:index:Vm", node.name, {"address": None})
        machines[node.name] = Machine(server.address, id=server.id)
    return machines


class Graph:
    def __init__(self, sections=None, program=None, answers=None, secrets=None):
        world = _World(answers or {})
        monitor = _Monitor(world)

        def build():
            stack = stacks.settings(sections)
            given = {
                secret.key: f"the {secret.key}"
                for secret in stack.secrets().values()
                if secret.required
            }
            given |= secrets or {}
            self.cluster = Cluster(
                stack,
                {key: pulumi.Output.secret(value) for key, value in given.items()},
                machines=servers_for(stack.nodes) if stack.site.takes_machines else None,
            )

        def run():
            asyncio.set_event_loop(loop := asyncio.new_event_loop())
            loop.set_exception_handler(tell_once)
            pulumi.runtime.set_mocks(world, "talos-stack", "test", monitor=monitor)
            try:
                pulumi.runtime.test(program or build)()
            finally:
                for task in asyncio.all_tasks(loop):
                    task.cancel()
                loop.run_until_complete(asyncio.sleep(0))
                loop.set_exception_handler(lambda *_: None)

        with ThreadPoolExecutor(1) as thread:
            thread.submit(contextvars.Context().run, run).result()
        self.calls = world.calls
        self._by_urn = monitor.registered
        self.count = len(self._by_urn)
        self.resources = {
            resource.label: resource
            for resource in self._by_urn.values()
            if resource.request.custom
        }

    def __getitem__(self, label):
        return self.resources[label]

    def of_kind(self, kind):
        return [resource for resource in self.resources.values() if resource.kind == kind]

    def before_component(self, name):
        """The add-ons that any resource of this one waits for."""
        (addon,) = (
            resource for resource in self._by_urn.values() if resource.label == f"Addon {name}"
        )
        return self._before(addon)

    def before(self, label):
        """Every resource that the engine finishes before it starts this one."""
        return self._before(self[label])

    def _before(self, start):
        seen, pending = set(), [start]
        for resource in pending:
            provider = resource.request.provider.rpartition("::")[0]
            for urn in {*resource.request.dependencies, resource.request.parent, provider} - seen:
                if urn in self._by_urn:
                    seen.add(urn)
                    pending.append(self._by_urn[urn])
        return {self._by_urn[urn].label for urn in seen}

    def base(self, role="controlplane"):
        """The main document of what the nodes of a role share."""
        return load_all(self["Roster roster"].inputs["configurations"][role])[0]

    def values(self, release):
        return self[f"Release {release}"].inputs["values"]
