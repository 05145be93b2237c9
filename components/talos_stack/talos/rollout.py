"""Upgrades and configuration, node by node. Each asks the nodes what is left to do."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from talos_stack.documents import dig
from talos_stack.errors import StackError
from talos_stack.kubernetes.api import answers_on
from talos_stack.settings.images import schematic_in
from talos_stack.settings.values import Version
from talos_stack.talos import health
from talos_stack.talos.crew import Crew
from talos_stack.talos.firewall import API_PORT
from talos_stack.talos.listing import Listed
from talos_stack.talos.talosctl import CallFailed, Effect, attempt
from talos_stack.waiting import NotYet, in_parallel, progress

_SCHEMATIC = ("metadata", "annotations", "extensions.talos.dev/schematic")
# A kubelet renews its lease every 10 s. By the third time, a bad configuration has shown itself.
_HEARTBEATS = 3


def on_another_image(crew: Crew) -> list[Listed]:
    """Talos installs nothing over a system that is there, as on a machine that was reset."""
    found, wanted = crew.nodes.every(), crew.wanted

    def differs(name: str) -> bool:
        # Talos adds the annotation some time after the node has registered.
        schematic = dig(found[name], _SCHEMATIC, "")
        is_current = f"({wanted.talos})" in dig(found[name], "status.nodeInfo.osImage", "")
        return not is_current or (schematic_in(wanted.installer(name)) or schematic) != (
            schematic or schematic_in(wanted.installer(name))
        )

    return [node for node in wanted.nodes.values() if differs(node.name)]


def upgrade_talos(crew: Crew, nodes: Sequence[Listed], changed: Sequence[str] = ()) -> None:
    def runs_it(node: Listed) -> bool:
        schematic = dig(crew.nodes.get(node.name), _SCHEMATIC)
        version = attempt(crew.talosctl.version, node.address)
        return version == crew.wanted.talos and schematic_in(crew.wanted.installer(node.name)) in (
            None,
            schematic,
        )

    def upgrade(node: Listed) -> None:
        installer = crew.wanted.installer(node.name)

        def took() -> None:
            if not runs_it(node):
                raise NotYet("it came back on its old image, as Talos does when a new one fails")

        progress(f"Upgrading {node.name} to Talos {crew.wanted.talos}")
        _with_reboot(crew, node, lambda: crew.talosctl.upgrade(node.address, installer))
        crew.wait(f"{node.name} to run {installer}", took)

    behind = [
        node
        for node, done in in_parallel(runs_it, nodes).items()
        if not done or (node.name in changed and not schematic_in(crew.wanted.installer(node.name)))
    ]
    _in_batches(crew, behind, upgrade, storage=True)


def upgrade_kubernetes(crew: Crew, nodes: Sequence[Listed]) -> None:
    wanted, found = crew.wanted.kubernetes, crew.nodes.every()
    kubelets = (dig(found, (node.name, "status", "nodeInfo", "kubeletVersion")) for node in nodes)
    # The kubelets go last, so a run that was stopped may have left the API servers ahead.
    running = {*filter(None, kubelets), *crew.nodes.api_server_versions()}
    if (newest := max(map(Version.parse, running), default=wanted)).series > wanted.series:
        raise StackError(
            f"cluster.kubernetesVersion = {wanted}: parts of the cluster already run {newest}, and "
            f"cannot go back. Fix: set it to {newest}, so that the upgrade comes to an end."
        )
    if running - {str(wanted)}:
        crew.gate("before the Kubernetes upgrade")
        progress(f"Upgrading Kubernetes to {wanted}")
        crew.talosctl.upgrade_kubernetes(crew.wanted.control_planes[0].address, wanted)
        crew.gate("after the Kubernetes upgrade")


def pending(crew: Crew, nodes: Sequence[Listed]) -> dict[Listed, Effect]:
    """A dry run everywhere, which also has every node validate before any node changes."""

    def effect(node: Listed) -> Effect:
        try:
            return crew.configure(node, "--dry-run")
        except CallFailed as failure:
            raise StackError(f"{node.name} cannot take its configuration: {failure}") from None

    effects = in_parallel(effect, nodes).items()
    return {node: effect for node, effect in effects if effect is not Effect.NONE}


def configure(crew: Crew, effects: Mapping[Listed, Effect]) -> None:
    def apply(node: Listed) -> None:
        if effects[node] is Effect.REBOOT:
            progress(f"Configuring {node.name}, which reboots")
            _with_reboot(crew, node, partial(crew.configure, node))
        else:
            progress(f"Configuring {node.name}")
            crew.configure(node)
            _settle(crew, node)

    _in_batches(crew, list(effects), apply, storage=Effect.REBOOT in effects.values())


def repair(crew: Crew, nodes: Sequence[Listed]) -> None:
    """A node that a configuration broke would fail the gate in front of its own cure."""
    try:
        ailing = set(crew.nodes.unready([node.name for node in nodes]))
        candidates = _answering(crew, [node for node in nodes if node.name in ailing])
    except NotYet:
        control_planes = _answering(crew, [node for node in nodes if node.is_control_plane])
        candidates = [node for node in control_planes if not answers_on(node.address, API_PORT)]
    for node, effect in pending(crew, candidates).items():
        etcd = crew.etcd()
        is_needed = node.name in etcd.healthy and not etcd.survives_without([node.name])
        if effect is Effect.REBOOT and is_needed and len(etcd.voters) > 2:
            continue
        progress(f"Configuring {node.name} first, since it is not healthy")
        crew.configure(node)
        crew.wait(f"{node.name} to recover", partial(health.check_nodes, crew.api, [node.name]))


def _answering(crew: Crew, nodes: Sequence[Listed]) -> list[Listed]:
    return [node for node in nodes if crew.talosctl.answers(node.address)]


def _in_batches(
    crew: Crew, nodes: list[Listed], work: Callable[[Listed], None], storage: bool
) -> None:
    def step(node: Listed) -> None:
        try:
            work(node)
        except CallFailed as failure:
            raise StackError(f"{node.name}: {failure}") from None

    for index, batch in enumerate(crew.wanted.batches(nodes)):
        names = ", ".join(node.name for node in batch)
        if index == 0:
            crew.gate(f"before {names}", storage)
        in_parallel(step, batch)
        crew.gate(f"after {names}", storage)


def _with_reboot(crew: Crew, node: Listed, trigger: Callable[[], object]) -> None:
    def is_back() -> None:
        if (now := crew.talosctl.boot_id(node.address)) == before:
            raise NotYet("it has not rebooted yet")
        # Kubernetes takes a while to notice a node that is down.
        if dig(crew.nodes.get(node.name), "status.nodeInfo.bootID") != now:
            raise NotYet("its kubelet has not reported since")
        health.check_nodes(crew.api, [node.name])
        crew.nodes.uncordon(node.name)

    if node.is_control_plane and len(crew.wanted.control_planes) > 1:
        crew.talosctl.forfeit_leadership(node.address)
    crew.drain(node)
    before = crew.talosctl.boot_id(node.address)
    trigger()
    crew.wait(f"{node.name} to come back", is_back)


def _settle(crew: Crew, node: Listed) -> None:
    seen = set()

    def still_beats() -> None:
        crew.talosctl.version(node.address)
        seen.add(crew.nodes.heartbeat(node.name))
        if len(seen) < _HEARTBEATS:
            raise NotYet("its kubelet has not been heard from")

    crew.wait(f"{node.name} to settle on its new configuration", still_beats)
