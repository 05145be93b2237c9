"""The machines that the contract suite runs on: the lab's, or real ones."""

import copy
import json
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from support.labs import DrivenLab
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.talos.errors import CallFailed
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.runtime.history import history_of_export


def stack_of(entries, site, version, admin):
    """One control plane, and no platform. Each test adds what it needs, and takes it back."""
    if "apiAddress" not in site:
        site = site | {"endpoint": entries[0]["address"]}
    cluster = {"talosVersion": version, "kubernetesVersion": "v1.33.5", "cni": "flannel"}
    return {
        "cluster": cluster | {"adminCidrs": [f"{admin}/32"]},
        "site": {"provider": "own-machines", **site},
        "pools": {"control": {"role": "controlplane", "nodes": [entries[0] | {"name": "cp1"}]}},
    }


@dataclass
class Target:
    lab: DrivenLab
    entries: list
    """Each machine's entry in a stack file, but for its name."""
    upgrades: dict = field(default_factory=dict)
    """The versions that these machines can be brought to, by their keys in a stack file."""
    is_up: bool = False
    talosconfig: str = ""

    @property
    def first(self):
        return self.entries[0]["address"]

    @property
    def talosctl(self):
        return Talosctl(self.talosconfig)

    def kubernetes(self):
        return KubernetesApi(self.lab.outputs()["kubeconfig"])

    def needs_machines(self, count):
        if len(self.entries) < count:
            pytest.skip(f"needs {count} machines")
        return [copy.deepcopy(entry) for entry in self.entries[:count]]

    def up(self, changes=None, *flags):
        output = self.lab.up(changes, *flags)
        self.is_up, self.talosconfig = True, self.lab.outputs()["talosconfig"]
        return output

    def patches(self, *more):
        """The edit that adds these to the patches which the stack has now."""
        return {"cluster.patches": [*(self.lab.setting("cluster.patches") or ()), *more]}

    def keys(self):
        exported = json.loads(self.lab.pulumi("stack", "export", "--show-secrets"))
        return history_of_export(exported["deployment"]["resources"]).generations.machine_secrets

    def until(self, what, condition):
        def check():
            if not (result := condition()):
                raise NotYet("it has not happened")
            return result

        return wait_for(what, check, self.lab.options.node_timeout)

    def await_blank(self, address):
        self.until(f"{address} to be blank", lambda: Talosctl("").in_maintenance(address))

    def destroy(self):
        self.is_up = False
        self.lab.destroy()
        self.await_blank(self.first)

    def reset(self):
        """Leaves every machine in maintenance mode, whatever the tests left."""
        if any(resource["type"].endswith(":Intent") for resource in self.lab.resources()):
            self.lab.pulumi("state", "unprotect", "--all", "--yes")
            self.lab.attempt("destroy", "--skip-preview")
        for address in (entry["address"] for entry in self.entries):
            with suppress(CallFailed):
                if self.talosconfig and self.talosctl.answers(address):
                    self.talosctl.reset(address)
        self.is_up = False
