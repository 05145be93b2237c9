"""What the roster does, in order: a cluster's first start, and every change after it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from talos_stack.dynamic import is_known
from talos_stack.errors import StackError
from talos_stack.kubernetes.nodes import is_ours_to_uncordon
from talos_stack.talos import membership, rollout
from talos_stack.talos.crew import Crew
from talos_stack.talos.health import Etcd
from talos_stack.talos.listing import Listed, Listing
from talos_stack.talos.talosctl import Talosctl, attempt
from talos_stack.waiting import NotYet, in_parallel, progress


def start(crew: Crew) -> None:
    wanted = crew.wanted
    addresses = [node.address for node in wanted.control_planes]
    members = in_parallel(lambda one: attempt(crew.talosctl.etcd_members, one), addresses)
    is_running = any(members.values())
    # The nodes hold what the stack file said at their first apply, or what their owner gave them.
    is_stale = (
        wanted.props["revision"] > 1 or wanted.props["adopting"] or wanted.props["incomplete"]
    )
    if not is_running:
        if is_stale:
            in_parallel(lambda node: _catch_up(crew, node), wanted.nodes.values())
        first = wanted.control_planes[0]
        progress(f"Bootstrapping etcd on {first.name}")
        crew.wait(f"{first.name} to install Talos", lambda: crew.talosctl.bootstrap(first.address))
    elif is_stale:
        rollout.repair(crew, list(wanted.nodes.values()))
    crew.wait("the Kubernetes API", crew.api.check_ready)
    crew.wait("every node to join", lambda: _check_registered(crew))
    if is_stale:
        change(crew, Listing({**wanted.props, "revision": 0}))
    else:
        rollout.upgrade_talos(crew, rollout.on_another_image(crew))


def change(crew: Crew, old: Listing) -> None:
    wanted, talosctl = crew.wanted, crew.talosctl
    silent = _silent(crew, old)
    # A new machine of the same name that runs already owns its member and its Node.
    running = {name for name, node in wanted.nodes.items() if node not in silent}
    leaving = [one for one in _departures(old, wanted) if one.name not in running]
    # etcd admits no new member beside a dead one, nor beside one of the same name.
    dead = [one for one in leaving if one.name in wanted.nodes or not talosctl.answers(one.address)]
    blank = membership.blank(talosctl, [one for one in silent if _may_install(old, one)])
    if blank and old.kubernetes != wanted.kubernetes:
        raise StackError(
            f"{blank[0].name} was rebuilt, and would run Kubernetes {wanted.kubernetes} before the "
            "cluster does. Fix: delete its line, finish the upgrade, and add it again."
        )
    _remove(crew, dead, leaving)
    membership.configure_again(crew, blank)
    if blank and (problem := crew.etcd(leaving).removal_problem(())):
        raise StackError(f"{blank[0].name} is configured again, but {problem}.")
    joining = [one for one in wanted.nodes.values() if one.name not in old.nodes or one in blank]
    spared = [one for one in silent if one not in joining and _has_nothing_coming(old, wanted, one)]
    for node in spared:
        progress(f"warning: {node.name} does not answer")
    staying = [one for one in wanted.nodes.values() if one not in spared]
    if old.kubernetes == wanted.kubernetes:
        rollout.repair(crew, [one for one in staying if one not in blank])
    membership.wait_for_joins(crew, joining, [one for one in leaving if one.is_control_plane])
    _remove(crew, [one for one in leaving if one not in dead], leaving)

    for name, found in crew.wait("the Kubernetes API", crew.nodes.every).items():
        if name in wanted.nodes and is_ours_to_uncordon(found):
            crew.nodes.uncordon(name)
    rollout.upgrade_talos(crew, staying, wanted.upgraded_since(old))
    rollout.upgrade_kubernetes(crew, staying)
    rollout.configure(crew, rollout.pending(crew, staying))
    for node in staying:
        if (before := old.nodes.get(node.name, node).taints) != node.taints:
            crew.nodes.retaint(node.name, before, node.taints)


def _departures(old: Listing, new: Listing) -> list[Listed]:
    """Also nodes that only a failed run knew of."""
    return [
        Listed.of(entry["name"], entry)
        for entry in new.props["departed"]
        if entry["revision"] > old.props["revision"]
    ]


def quorum_refusals(old: Listing, new: Listing) -> Iterator[str]:
    leaving = [node.name for node in old.control_planes if node.name not in new.nodes]
    if leaving:
        # A run that was stopped may have moved etcd to the new ones already.
        known = [node for node in new.control_planes if is_known(node.address)]
        asked = {node.name: node for node in (*known, *old.control_planes)}
        etcd = Etcd.ask(Talosctl(old.props["talosconfig"]), list(asked.values()))
        joining = [node.name for node in new.control_planes if node.name not in old.nodes]
        if problem := etcd.removal_problem(leaving, joining):
            yield f"Cannot remove {', '.join(leaving)}: {problem}."


def _may_install(old: Listing, node: Listed) -> bool:
    """A boot address may be another machine's by now, unless the user has just pointed at it."""
    before = old.nodes.get(node.name)
    is_pointed_at = (
        node.name in old.props["rebuilt"] or not before or before.boot_address != node.boot_address
    )
    return node.boot_address == node.address or is_pointed_at


def _silent(crew: Crew, old: Listing) -> list[Listed]:
    """The nodes that do not answer, once a machine that has replaced one has had time to boot."""
    wanted, talosctl = crew.wanted, crew.talosctl

    def is_silent(node: Listed) -> bool:
        def has_booted() -> None:
            if not (talosctl.answers(node.address) or talosctl.in_maintenance(node.boot_address)):
                raise NotYet("it does not answer")

        if node.name in old.nodes and old.machine(node.name) != wanted.machine(node.name):
            # One that never boots must not hold up the repair of others. The gates name it.
            with suppress(StackError):
                crew.wait(f"the new machine of {node.name} to boot", has_booted)
        return not talosctl.answers(node.address)

    return [
        node for node, silent in in_parallel(is_silent, wanted.nodes.values()).items() if silent
    ]


def _remove(crew: Crew, nodes: Sequence[Listed], leaving: Sequence[Listed]) -> None:
    for node in sorted(nodes, key=lambda one: (not one.is_control_plane, one.name)):
        membership.remove(crew, node, leaving)


def _has_nothing_coming(old: Listing, new: Listing, node: Listed) -> bool:
    no_run_failed = new.props["revision"] <= old.props["revision"] + 1
    return no_run_failed and old.configuration(old.nodes[node.name]) == new.configuration(node)


def _catch_up(crew: Crew, node: Listed) -> None:
    """Before there is a cluster, there is nothing to roll."""

    def apply() -> None:
        if crew.talosctl.in_maintenance(node.boot_address):
            crew.configure_blank(node)
        else:
            crew.configure(node)

    crew.wait(f"{node.name} to take its configuration", apply)


def _check_registered(crew: Crew) -> None:
    """Registered, not ready: no node is ready before the pod network is installed."""
    if missing := sorted(crew.wanted.nodes.keys() - crew.nodes.every().keys()):
        raise NotYet(f"{', '.join(missing)} did not register")
