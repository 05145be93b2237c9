"""Reads the roster from Pulumi's state, converting each older format to the current one."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from talos_stack.common.errors import StackError
from talos_stack.lifecycle.packing import unpack
from talos_stack.lifecycle.state import FORMAT, ClusterState, NodeState, Record, Store
from talos_stack.references import MACHINE_ID
from talos_stack.settings.values import Version

Props = Mapping[str, Any]
BOOT_ADDRESS = "bootAddress"
"""The fact by which a machine from outside the stack file says where it answers at first."""
_LONGHORN_VOLUME = "UserVolumeConfig/longhorn.provisioning.grow"
_CEPH_ENTRY, _LOCAL_VOLUMES = "ceph", "keeps_local_volumes"
"""Format 2's own keys for two stores. They are still written, since any change of the text counts
as an edit of the nodes, and an upgrade of talos-stack alone should need no running cluster."""


@cache
def _adapter() -> TypeAdapter[ClusterState]:
    return TypeAdapter(ClusterState)


def as_text(state: ClusterState) -> str:
    """Serializes the state without the values that a site assigns.

    Those are stored separately, since a preview may not know them.
    """
    nodes = tuple(
        replace(node, address="", machine="", has_foreign_id=False) for node in state.nodes
    )
    fields = _adapter().dump_python(replace(state, nodes=nodes), mode="json", exclude_defaults=True)
    body = to_json(_with_stored_keys(fields)).decode()
    return f'{{"format":{state.format},{body[1:]}'


def _with_stored_keys(fields: Props) -> Props:
    """Each key keeps its place, so that the text is the same."""
    written: dict[str, Any] = {}
    for key, value in fields.items():
        if key == "nodes":
            written[key] = [_with_stored_keys(node) for node in value]
        elif key == "store_entries" and list(value) == ["ceph"]:
            written[_CEPH_ENTRY] = value["ceph"]
        elif key == "single_copy_stores" and value == ["localPath"]:
            written[_LOCAL_VOLUMES] = True
        else:
            written[key] = value
    return written


def _from_text(text: str) -> ClusterState:
    fields = from_json(text)
    if fields["format"] > FORMAT:
        raise StackError("A newer release of talos-stack wrote this state. Fix: install that one.")
    if fields.pop(_LOCAL_VOLUMES, False):
        fields["single_copy_stores"] = ["localPath"]
    for node in fields["nodes"]:
        if entry := node.pop(_CEPH_ENTRY, None):
            node["store_entries"] = {"ceph": entry}
    return _adapter().validate_python(fields)


def state_in(props: Props) -> ClusterState:
    """Reads the cluster's state from the roster's inputs or outputs."""
    if "state" not in props:
        return _from_format_1(props)
    return with_machines(_from_text(props["state"]), props["addresses"], facts_in(props))


def with_machines(
    state: ClusterState, addresses: Mapping[str, str], facts: Mapping[str, Props]
) -> ClusterState:
    nodes = (
        replace(
            node,
            address=node.address or addresses.get(node.name, ""),
            boot_address=node.boot_address or facts.get(node.name, {}).get(BOOT_ADDRESS, ""),
            machine=_machine_in(facts.get(node.name, {})),
            has_foreign_id=MACHINE_ID in facts.get(node.name, {}),
        )
        for node in state.nodes
    )
    return replace(state, nodes=tuple(nodes))


def _machine_in(facts: Props) -> str:
    return str(facts.get(MACHINE_ID) or facts.get("serverId", ""))


def facts_in(props: Props) -> Mapping[str, Props]:
    """What the site has told of each machine."""
    if "state" in props:
        return dict(unpack(props["facts"]))
    return {name: _facts_from_format_1(fields) for name, fields in props["nodeFields"].items()}


def record_of(roster: Props | None, intent: Props | None) -> Record:
    reached = roster["revision"] if roster else 0
    if not intent:
        return Record(state_in(roster) if roster else None)
    entries = [entry for entry in intent["departed"] if entry["revision"] > reached]
    entries += [{**entry, "name": name} for name, entry in intent.get("nodes", {}).items()]
    return Record(
        state_in(roster) if roster else None,
        tuple(NodeState(entry["name"], entry["role"], entry["address"]) for entry in entries),
        is_settled=intent["revision"] <= reached,
    )


def _from_format_1(props: Props) -> ClusterState:
    """Reads format 1. It has no digests, so each node is asked for its configuration once."""
    nodes = tuple(
        NodeState(
            name,
            entry["role"],
            entry["address"],
            boot_address="" if entry["bootAddress"] == entry["address"] else entry["bootAddress"],
            machine=_facts_from_format_1(props["nodeFields"][name]).get("serverId", ""),
            pool=entry["pool"],
            max_unavailable=int(props["maxUnavailable"][entry["pool"]]),
            installer=props["installer"],
            taints=tuple(entry.get("taints", ())),
            stores=("longhorn",) if _LONGHORN_VOLUME in props["nodeFields"][name] else (),
            fixed=entry["fixed"],
            is_blank=name in props["rebuilt"],
        )
        for name, entry in props["nodes"].items()
    )
    fixed = dict(props["fixed"])
    fixed["cluster.cni"] = "flannel" if fixed.pop("addons.flannel") == "on" else "cilium"
    if address := fixed.get("site.apiAddress"):
        fixed["site.endpoint"] = f"https://{address}:6443"
    return ClusterState(
        props["name"],
        Version.parse(props["talosVersion"]),
        Version.parse(props["kubernetesVersion"]),
        nodes,
        props["contract"],
        fixed,
        timeout=int(props["timeout"]),
        resets_machines=props["resetMachines"],
        is_adopting=props["adopting"],
        format=1,
    )


def _facts_from_format_1(fields: Mapping[str, str]) -> Props:
    if identity := fields.get("machine.kubelet.extraConfig.providerID", "").partition("hcloud://")[
        2
    ]:
        return {"serverId": identity}
    routes = "machine.network.interfaces[].routes[]"
    networks, gateways = (
        fields.get(f"{routes}.{key}", "").split(", ") for key in ("network", "gateway")
    )
    # Equinix's two peers come first, and then any routes of the user's.
    peers = [
        {"network": network, "gateway": gateway}
        for network, gateway in zip(networks[:2], gateways, strict=False)
        if network
    ]
    return {"peerRoutes": peers} if peers else {}


def with_stores(state: ClusterState, values: Mapping[str, Props]) -> ClusterState:
    """Format 1 did not list its storage. The values of the add-ons' releases show it."""
    stores, holders = {}, {}
    if longhorn := values.get("longhorn-system/longhorn"):
        stores["longhorn"] = Store(int(longhorn["persistence"]["defaultClassReplicaCount"]))
    if ceph := values.get("rook-ceph/rook-ceph-cluster", {}).get("cephClusterSpec"):
        stores["ceph"] = Store(int(ceph["cephConfig"]["global"]["osd_pool_default_size"]))
        holders = dict.fromkeys((entry["name"] for entry in ceph["storage"]["nodes"]), ("ceph",))
    nodes = tuple(
        replace(node, stores=(*node.stores, *holders.get(node.name, ()))) for node in state.nodes
    )
    return replace(state, stores=stores, nodes=nodes)
