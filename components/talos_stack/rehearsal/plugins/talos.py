"""`pulumiverse-talos`, with the real `talosctl` doing all that needs no node."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from talos_stack.clients.talos.errors import (
    ForeignAuthority,
    MaintenanceMode,
    Unavailable,
    failure_of,
)
from talos_stack.common.documents import Document, dump, load_all
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.rehearsal.plugins import talos_secrets
from talos_stack.rehearsal.plugins.model import Function, Plugin, Resource, secret
from talos_stack.rehearsal.plugins.talos_secrets import CLIENT, MACHINE_SECRETS
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos import factory
from talos_stack.rehearsal.talos.configuration import Configuration, patch_files, patched
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.rehearsal.talos.kinds import SetAside, refuse_newer
from talos_stack.rehearsal.workspace import Workspace

_NODE = {"node": str, "endpoint?": str, "clientConfiguration": CLIENT}
_STOCK_INSTALLER = "ghcr.io/siderolabs/installer:v1.13.0"
_MACHINERY = (1, 13)
_RENEW_WITHIN_DAYS = 30
_SECRETS_ID = "machine_secrets"


@dataclass
class TalosStandIn:
    fleet: Fleet
    workspace: Workspace
    patience: Callable[[], float]
    """How long a call is retried, where that is less than the real provider's ten minutes."""
    certificate_days: int = 365

    def __call__(self) -> Plugin:
        applied = _NODE | {
            "machineConfigurationInput": str,
            "configPatches?": [str],
            "applyMode?": str,
        }
        generated = {
            **dict.fromkeys(("clusterName", "clusterEndpoint", "machineType"), str),
            **dict.fromkeys(("talosVersion?", "kubernetesVersion?"), str),
            **dict.fromkeys(("docs?", "examples?"), bool),
            "machineSecrets": MACHINE_SECRETS,
            "configPatches?": [str],
        }
        client = {
            "clusterName": str,
            "clientConfiguration": CLIENT,
            "endpoints?": [str],
            "nodes?": [str],
        }
        resources = {
            "talos:machine/secrets:Secrets": Resource(
                {"talosVersion?": str},
                self._generate_secrets,
                # The real resource is replaced only when the version is lowered.
                replaced_by=("talosVersion",),
                update=lambda _, olds, __: self._client(olds["machineSecrets"]),
                imported=self._import_secrets,
                is_due=lambda olds: _expires(olds["clientConfiguration"]["clientCertificate"]),
                recomputed=("clientConfiguration",),
            ),
            "talos:machine/configurationApply:ConfigurationApply": Resource(
                applied,
                lambda inputs: ("machine_configuration_apply", self._apply(inputs)),
                update=lambda _, __, news: self._apply(news),
            ),
            "talos:cluster/kubeconfig:Kubeconfig": Resource(
                _NODE,
                lambda inputs: ("kubeconfig", self._kubeconfig(inputs)),
                update=lambda _, olds, news: self._kubeconfig(news) if _stale(olds) else {},
                is_due=_stale,
                recomputed=("kubeconfigRaw",),
            ),
            "talos:imageFactory/schematic:Schematic": Resource({"schematic?": str}, self._register),
        }
        functions = {
            "talos:machine/getConfiguration:getConfiguration": Function(generated, self._generate),
            "talos:client/getConfiguration:getConfiguration": Function(client, _talosconfig),
        }
        return Plugin(resources, functions)

    def _generate_secrets(self, inputs: Document) -> tuple[str, Document]:
        with self.workspace.files() as folder:
            contract = f"--talos-version={inputs.get('talosVersion', 'v1.13')}"
            self.workspace.run("talosctl", "gen", "secrets", contract, cwd=folder)
            return _SECRETS_ID, self._secrets_in(folder / "secrets.yaml")

    def _import_secrets(self, path: str) -> tuple[str, Document, Document]:
        file = self.workspace.root / "project" / path
        if not file.exists():
            raise Refusal(f"failed to read state: open {path}: no such file or directory")
        inputs = {"talosVersion": "v1.3"}
        return _SECRETS_ID, inputs, inputs | self._secrets_in(file)

    def _secrets_in(self, file: Path) -> Document:
        bundle = load_all(file.read_text())[0]
        plain = talos_secrets.from_file(bundle, str)
        return {"machineSecrets": talos_secrets.from_file(bundle, secret), **self._client(plain)}

    def _client(self, machine_secrets: Document) -> Document:
        client = talos_secrets.client_of(machine_secrets, self.certificate_days)
        return {"clientConfiguration": client}

    def _generate(self, given: Document) -> Document:
        if not given["clusterEndpoint"].startswith("https://"):
            raise Refusal("cluster_endpoint: must be a URL that starts with https://")
        aside = SetAside(self.workspace.talosctl_series)
        patches = patch_files(_patches_in(given), aside)
        options = {
            "with-secrets": "secrets",
            "talos-version": given.get("talosVersion", "v1.13"),
            "kubernetes-version": given.get("kubernetesVersion", "1.36.0").removeprefix("v"),
            "install-image": _STOCK_INSTALLER,
            "output-types": given["machineType"],
            "output": "-",
            "with-docs": given.get("docs", False),
            "with-examples": given.get("examples", False),
        }
        role = given["machineType"].replace("controlplane", "control-plane")
        bundle = dump(talos_secrets.to_file(given["machineSecrets"]))
        with self.workspace.files(secrets=bundle, **patches) as folder:
            text = self.workspace.run(
                "talosctl",
                *("gen", "config", given["clusterName"], given["clusterEndpoint"]),
                *(f"--{name}={value}" for name, value in options.items()),
                *(f"--config-patch-{role}=@{name}" for name in patches),
                cwd=folder,
            )
        # As in the real provider, this result is not marked secret.
        return {"machineConfiguration": aside.added_to(text)}

    def _apply(self, inputs: Document) -> Document:
        text = patched(inputs["machineConfigurationInput"], _patches_in(inputs), self.workspace)
        mode = inputs.get("applyMode", "auto").replace("_", "-")
        if mode == "staged-if-needing-reboot":
            mode = "staged" if self._needs_reboot(inputs["node"], text) else "auto"
        self._send(inputs, "apply-config", "--file=sent", f"--mode={mode}", sent=text)
        return {"machineConfiguration": secret(text)}

    def _needs_reboot(self, address: str, text: str) -> bool:
        """Imitates the real provider's dry run, which assumes no reboot if it fails."""
        try:
            machine = self.fleet.answering_at(address)
            # Before 1.13, maintenance mode names no mode in its answer, and the default is REBOOT.
            if machine.configuration is None and machine.image.series < (1, 13):
                return True
            return self.fleet.mode_for(machine, Configuration(text), "auto") == "reboot"
        except Refusal:
            return False

    def _kubeconfig(self, inputs: Document) -> Document:
        return {"kubeconfigRaw": secret(self._send(inputs, "kubeconfig", "-"))}

    def _send(self, inputs: Document, *arguments: str, sent: str = "") -> str:
        """Like the real provider, first checks whether the node is in maintenance mode."""
        node, client = inputs["node"], _talosconfig(inputs | {"clusterName": "lab"})["talosConfig"]
        target = "--talosconfig=client", "-n", node, "-e", inputs.get("endpoint") or node

        def attempt() -> str:
            with self.workspace.files(client=client, sent=sent) as folder:
                run = partial(self.workspace.run, "talosctl", *arguments, *target, cwd=folder)
                try:
                    return _first_insecure(run) if sent else run()
                except Refusal as refusal:
                    # A node that has only just been configured may not show our certificate yet.
                    failure = failure_of(str(refusal))
                    is_foreign = sent and isinstance(failure, ForeignAuthority)
                    if isinstance(failure, Unavailable | MaintenanceMode) and not is_foreign:
                        raise NotYet(str(refusal)) from None
                    raise

        return wait_for(f"the Talos API at {node}", attempt, min(self.patience(), 600))

    def _register(self, inputs: Document) -> tuple[str, Document]:
        return factory.register(self.fleet, inputs.get("schematic", "")), {}


def _first_insecure(run: Callable[..., str]) -> str:
    try:
        return run("--insecure")
    except Refusal as refusal:
        if not isinstance(failure_of(str(refusal)), Unavailable):
            raise
    return run()


def _patches_in(inputs: Document) -> list[str]:
    """The provider parses each patch with the Talos that it was built with."""
    patches: list[str] = inputs.get("configPatches", [])
    for patch in patches:
        refuse_newer(load_all(patch), _MACHINERY)
    return patches


def _talosconfig(given: Document) -> Document:
    client, name = given["clientConfiguration"], given["clusterName"]
    context = {
        "endpoints": given.get("endpoints", []),
        "nodes": given.get("nodes", []),
        "ca": client["caCertificate"],
        "crt": client["clientCertificate"],
        "key": client["clientKey"],
    }
    return {"talosConfig": dump({"context": name, "contexts": {name: context}})}


def _expires(certificate: str) -> bool:
    return KeyPair.decode(certificate, "").days_left < _RENEW_WITHIN_DAYS


def _stale(outputs: Document) -> bool:
    user = load_all(outputs["kubeconfigRaw"])[0]["users"][0]["user"]
    return _expires(user["client-certificate-data"])
