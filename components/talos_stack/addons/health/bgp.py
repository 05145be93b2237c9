"""Whether each announcing node has a BGP session with each router."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from talos_stack.addons.checks import Failed, RunningCluster, Skipped, counted, fail_on
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref

_HINT = (
    "Check that the router is up and knows the node as a neighbor, with the same AS numbers and "
    "password, and that nothing blocks TCP port 179."
)


class Session(NamedTuple):
    node: str
    router: str
    fault: str = ""
    """Why the session is down. This is empty while it is established."""


def cilium_sessions(cluster: RunningCluster, are_reported: bool) -> str:
    if not are_reported:
        raise Skipped(
            "With `bgpControlPlane.statusReport` off, only `cilium bgp peers` shows them."
        )
    sessions = []
    for node in cluster.every(Ref("cilium.io/v2", "CiliumBGPNodeConfig")):
        states = {peer["peerAddress"]: peer.get("peeringState") for peer in _peers(node, "status")}
        for router in (peer["peerAddress"] for peer in _peers(node, "spec")):
            state = states.get(router) or "not reported"
            fault = "" if state == "established" else f"its state is {state}"
            sessions.append(Session(Ref.of(node).name, router, fault))
    return _check_sessions(sessions)


def _peers(node: Document, section: str) -> list[Document]:
    instances = dig(node, (section, "bgpInstances"), ())
    return [peer for instance in instances for peer in instance.get("peers", ())]


def metallb_sessions(cluster: RunningCluster, namespace: str) -> str:
    if states := cluster.every(Ref("frrk8s.metallb.io/v1beta1", "BGPSessionState")):
        return _check_sessions([_frr_session(state.get("status", {})) for state in states])
    routers = cluster.every(Ref("metallb.io/v1beta2", "BGPPeer", "", namespace))
    statuses = cluster.every(Ref("metallb.io/v1beta1", "ServiceBGPStatus", "", namespace))
    announced = {
        (dig(status, "status.node"), router)
        for status in statuses
        for router in dig(status, "status.peers", ())
    }
    sessions = []
    speakers = Ref("v1", "Pod", "", namespace)
    for speaker in cluster.every(speakers, "app.kubernetes.io/component=speaker"):
        if any(container["name"] == "frr" for container in speaker["spec"]["containers"]):
            raise Skipped("With `speaker.frr`, only `vtysh` in the speaker shows the sessions.")
        node = speaker["spec"].get("nodeName", "")
        logged = dict(_session_events(cluster.log(Ref.of(speaker), "speaker")))
        for router in routers:
            address = router["spec"]["peerAddress"]
            # A session that is down logs each attempt, so an old, quiet one is up.
            if address in logged or (node, Ref.of(router).name) in announced:
                sessions.append(Session(node, address, logged.get(address, "")))
    return _check_sessions(sessions)


def _frr_session(status: Document) -> Session:
    state = status.get("bgpStatus", "not reported")
    fault = "" if state == "Established" else f"its state is {state}"
    return Session(status.get("node", ""), status.get("peer", ""), fault)


def _session_events(log: str) -> Iterator[tuple[str, str]]:
    """Each logged router with its fault, in order.

    The log is used because the metrics would need an RBAC role, and name no cause.
    """
    for line in log.splitlines():
        with suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            router = entry["peer"]
            if entry.get("event") == "sessionUp":
                yield router, ""
            elif entry.get("event") == "sessionDown" or entry.get("op") == "connect":
                yield router, entry.get("error") or "the connection ended"


def _check_sessions(sessions: list[Session]) -> str:
    if not sessions:
        raise Failed(
            "No node has opened a BGP session. The announcer's pods may not be running, or every "
            "node may have the label node.kubernetes.io/exclude-from-external-load-balancers."
        )
    fail_on(
        (
            f"The BGP session of {node} with {router} is down: {fault}"
            for node, router, fault in sorted(sessions)
            if fault
        ),
        _HINT,
    )
    nodes = {session.node for session in sessions}
    return f"{counted(len(sessions), 'session')} established, from {counted(len(nodes), 'node')}."
