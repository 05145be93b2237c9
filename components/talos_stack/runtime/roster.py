"""The dynamic resources that run the nodes.

Each imports its clients only when it has work to do, which keeps previews quick.
"""

from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import pulumi

from talos_stack.common.documents import dig, load_all
from talos_stack.common.waiting import in_parallel, progress
from talos_stack.lifecycle.packing import unpacked
from talos_stack.lifecycle.recovery.restore import Assignment, is_restoring_nodes
from talos_stack.runtime.dynamic import Props, Provider, Resource
from talos_stack.runtime.kubeconfig_copies import remove_copies_of

if TYPE_CHECKING:
    from talos_stack.clients.talos.authorities import Rotation
    from talos_stack.clients.talos.talosctl import Talosctl
    from talos_stack.lifecycle.state import NodeState

RESTORE, STAND_STILL = "restore", "stand still"
"""The tasks that a run may give the roster instead of applying the stack file."""
# A change of any other prop, such as a renewed certificate, needs no node.
_CALLS_FOR_WORK = ("revision", "state", "addresses", "facts", "configurations", "patches", "drift")
_DRIFT_HEADING = "The nodes differ from what the last successful `up` left:"
# A preview shows these from the inputs, so the outputs need no copy of them.
_ONLY_SHOWN = dict.fromkeys(("roleFields", "nodeFields"))
_NOT_KEPT = _ONLY_SHOWN | {"errand": None}


class RosterProvider(Provider):
    """A refresh adds the output `drift`. No input has that name, so an update follows."""

    computed = ("fingerprints",)
    ignored = ("wasSettled", "rotation", *_ONLY_SHOWN)
    secret = ("talosconfig", "configurations", "patches", "secrets", "serverDeleter", "rotation")

    def diff(self, _id: str, _olds: Props, _news: Props) -> pulumi.dynamic.DiffResult:
        return super().diff(_id, unpacked(_olds), unpacked(_news))

    def converge(self, olds: Props | None, news: Props) -> Props:
        errand = news.get("errand")
        if olds and errand == STAND_STILL:
            return dict.fromkeys(news) | olds
        olds, news = olds and unpacked(olds), unpacked(news)
        if olds and not errand and all(olds.get(key) == news.get(key) for key in _CALLS_FOR_WORK):
            return {"fingerprints": olds.get("fingerprints", {}), **_ONLY_SHOWN}
        from talos_stack.lifecycle import runner, stored
        from talos_stack.lifecycle.clients import Clients
        from talos_stack.lifecycle.drift import Configurations
        from talos_stack.lifecycle.observer import Observer
        from talos_stack.lifecycle.servers import servers_of

        before, configurations = Configurations(olds or {}), Configurations(news)
        wanted, talosctl = stored.state_in(news), _talosctl(news)
        record = stored.record_of(olds, {key: news[key] for key in ("revision", "departed")})
        has_same_secrets = not olds or olds.get("secrets", news["secrets"]) == news["secrets"]
        record = replace(record, is_settled=news["wasSettled"] and has_same_secrets)
        if rotation := _rotation(news):
            record = replace(record, rotating_to=wanted.ca_generation)
        # What a site or the provider has changed in a configuration is in no digest.
        staying = (node for node in wanted.nodes if olds and record.node(node.name))
        also = {node.name for node in staying if before.parts(node) != configurations.parts(node)}
        also.update(dig(olds, "drift.nodes", ()))
        deleter = news["serverDeleter"]
        delete = partial(resolve_name(deleter["function"]), deleter["token"]) if deleter else None
        servers = servers_of(wanted, news["secrets"])
        with Observer(
            record, wanted, talosctl, configurations.of, rotation, (), servers
        ) as observer:
            secrets = [*news["secrets"].values(), *(olds or {}).get("secrets", {}).values()]
            clients = Clients(observer, talosctl, configurations.of, delete, secrets)
            if olds and errand == RESTORE and (assignment := Assignment.of_this_run(wanted.name)):
                from talos_stack.runtime.restoring import restore_nodes

                return restore_nodes(clients, assignment, olds, news) | _NOT_KEPT
            behind = runner.converge(clients, also).behind

        def reached(node: "NodeState") -> "NodeState":
            recorded = record.node(node.name) or node
            stale = replace(node, digest="", installer=recorded.installer, talos=recorded.talos)
            if record.has_other_plan(node):
                stale = replace(stale, fixed={**node.fixed, "plan": recorded.plan})
            return stale if node.name in behind else node

        # A node that is behind makes the outputs differ from the inputs, so the next run updates
        # it.
        state = replace(wanted, nodes=tuple(map(reached, wanted.nodes)))
        fingerprints = configurations.fingerprints(wanted, dig(olds, "fingerprints", {}))
        return {"state": stored.as_text(state), "fingerprints": fingerprints, **_ONLY_SHOWN}

    def observe(self, props: Props) -> Props:
        from talos_stack.clients.talos.talosctl import Talosctl
        from talos_stack.lifecycle import stored
        from talos_stack.lifecycle.drift import find_drift

        _remove_kubeconfigs(props)
        if is_restoring_nodes(props["name"]):
            # The restore asks every node anyway, and each that is gone costs a timeout.
            return props
        state, talosctl = stored.state_in(props), Talosctl(props["talosconfig"])

        def is_blank(node: "NodeState") -> bool:
            return not talosctl.answers(node.address) and talosctl.in_maintenance(node.boots_at)

        if state.format == 1:
            # The next `up` moves it to today's format, and asks every node as it does so.
            blank = in_parallel(is_blank, state.nodes)
            return props | {"rebuilt": [node.name for node in state.nodes if blank[node]]}
        drift = find_drift(unpacked(props), talosctl)
        observed = {key: value for key, value in props.items() if key != "drift"}
        if drift.findings:
            progress("\n".join([_DRIFT_HEADING, *(f"- {line}" for line in drift.findings)]))
            observed["drift"] = {"nodes": list(drift.suspects), "findings": list(drift.findings)}
            observed["drift"] |= {"missedApi": True} if drift.missed_api else {}
        if drift.state != state:
            observed["state"] = stored.as_text(drift.state)
        return observed

    def remove(self, props: Props) -> None:
        from talos_stack.lifecycle import stored
        from talos_stack.runtime.resetting import reset_machines

        _remove_kubeconfigs(props)
        if (state := stored.state_in(props)).resets_machines:
            reset_machines(_talosctl(props), state.nodes)


class Roster(Resource, name="Roster", provider=RosterProvider):
    """The list of nodes. It installs them, makes every later change, and resets them."""

    revision: pulumi.Output[float]
    facts: pulumi.Output[Any]


class IntentProvider(Provider):
    computed = ("revision", "departed")
    ignored = ("rotation",)
    secret = ("talosconfig", "rotation")

    def converge(self, olds: Props | None, news: Props) -> Props:
        if olds is None:
            return {"revision": 1, "departed": []}
        is_edit = any(olds[key] != news[key] for key in ("digest", "nodes"))
        revision = olds["revision"] + is_edit
        before = [
            *olds["departed"],
            *(
                {**entry, "name": name, "revision": revision}
                for name, entry in olds["nodes"].items()
            ),
        ]
        wanted = {(name, entry["address"]) for name, entry in news["nodes"].items()}
        departed = [entry for entry in before if (entry["name"], entry["address"]) not in wanted]
        return {"revision": revision, "departed": departed}

    def remove(self, props: Props) -> None:
        from talos_stack.lifecycle.state import NodeState
        from talos_stack.runtime.resetting import reset_machines

        if props["resetMachines"]:
            boots = props.get("bootAddresses", {})
            nodes = [
                NodeState(name, entry["role"], entry["address"], boots.get(name, ""))
                for name, entry in props["nodes"].items()
            ]
            reset_machines(_talosctl(props), nodes)


class Intent(Resource, name="Intent", provider=IntentProvider):
    """What an `up` is about to do, recorded before it touches a node.

    A failed run leaves no trace in the roster. Through this, the roster still learns that an edit
    was taken back halfway, or that a node came and went. And when a first `up` fails, `destroy`
    does not drop the keys and leave the user's machines locked.
    """

    revision: pulumi.Output[float]
    departed: pulumi.Output[list[Any]]
    nodes: pulumi.Output[dict[str, Props]]


def _rotation(props: Props) -> "Rotation | None":
    from talos_stack.clients.talos.authorities import Rotation

    return Rotation(**props["rotation"]) if props.get("rotation") else None


def _talosctl(props: Props) -> "Talosctl":
    from talos_stack.clients.talos.rotation_clients import for_any_stage
    from talos_stack.clients.talos.talosctl import Talosctl

    rotation = _rotation(props)
    return for_any_stage(rotation) if rotation else Talosctl(props["talosconfig"])


def _remove_kubeconfigs(props: Props) -> None:
    authority = dig(load_all(props["configurations"]["controlplane"])[0], "cluster.ca.crt")
    remove_copies_of(f"certificate-authority-data: {authority}")
