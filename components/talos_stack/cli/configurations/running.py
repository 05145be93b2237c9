"""Asks a running cluster for its nodes' configurations and Helm releases. It changes nothing."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from talos_stack.cli.configurations.original import Original
from talos_stack.cli.stack_writing.reading import documents_in, read_text, refusal
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.helm_records import Revision, deployed_everywhere
from talos_stack.clients.kubernetes.nodes import Nodes
from talos_stack.clients.talos.errors import CallFailed
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import in_parallel
from talos_stack.settings.problems import suggest

_ADDRESS_TYPES = ("InternalIP", "ExternalIP")


class RunningCluster(NamedTuple):
    nodes: list[Original]
    releases: dict[str, Revision]


def ask_cluster(talosconfig: Path, addresses: Mapping[str, str]) -> RunningCluster:
    """Kubernetes lists the nodes, since Talos's own list needs the discovery service."""
    text = read_text(talosconfig, "--talosconfig")
    talosctl, known = Talosctl(text), [*addresses.values(), *_addresses_in(text, talosconfig)]
    with KubernetesApi(_kubeconfig(talosctl, known, talosconfig)) as api:
        try:
            listed, releases = Nodes(api).every(), deployed_everywhere(api)
        except StackError as error:
            fix = "run this where the cluster's endpoint answers, as the takeover has to"
            raise StackError(f"Cannot list the cluster's nodes: {error}. Fix: {fix}.") from None
    for name in addresses.keys() - listed.keys():
        raise refusal("--address", name, "names no node of the cluster", suggest(name, listed))

    def ask(name: str) -> Original:
        own = [addresses[name]] if name in addresses else _addresses_of(listed[name])
        return _ask_node(talosctl, name, sorted(own, key=lambda address: address not in known))

    return RunningCluster(list(in_parallel(ask, sorted(listed)).values()), releases)


def _addresses_in(text: str, file: Path) -> list[str]:
    config = next(iter(documents_in(text, file.name)), None)
    if not isinstance(context := dig(config, ("contexts", str(dig(config, "context")))), dict):
        fix = "name the file that `talosctl config info` uses, which is often ~/.talos/config."
        raise refusal("--talosconfig", str(file), "has no current context", fix)
    named = (*dig(context, "endpoints", ()), *dig(context, "nodes", ()))
    return [urlsplit(f"//{str(at).removeprefix('https://')}").hostname or "" for at in named]


def _kubeconfig(talosctl: Talosctl, addresses: list[str], file: Path) -> str:
    said = ""
    for address in dict.fromkeys(filter(None, addresses)):
        try:
            return talosctl.kubeconfig(address)
        except CallFailed as failure:
            said += f"\n  {address}: {failure}"
    raise StackError(
        f"No control plane answers to {file}. Fix: use an administrator's talosconfig, and give it "
        f"an endpoint with `talosctl config endpoint ADDRESS`.{said}"
    )


def _addresses_of(node: Document) -> list[str]:
    entries = dig(node, "status.addresses", ())
    return [
        entry["address"]
        for kind in _ADDRESS_TYPES
        for entry in entries
        if entry["type"] == kind and ":" not in entry["address"]
    ]


def _ask_node(talosctl: Talosctl, name: str, addresses: list[str]) -> Original:
    for address in addresses:
        with suppress(CallFailed):
            documents = documents_in(talosctl.configuration(address).active, name)
            disks = talosctl.get(address, "systemdisk").values()
            facts = {
                "talos": str(talosctl.version(address)),
                "schematic": talosctl.schematic(address),
                "systemDisk": next((disk["devPath"] for disk in disks), None),
            }
            original = Original(address, documents, name, address, facts)
            original.name = original.hostname or name
            return original
    raise StackError(
        f"{name} does not answer at {' or '.join(addresses) or 'any IPv4 address'}. Fix: bring it "
        f"back, delete its Node if it is gone, or add `--address {name}=ADDRESS`."
    )
