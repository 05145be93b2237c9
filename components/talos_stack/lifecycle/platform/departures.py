"""Refusals for whole add-ons and entries that leave the stack file, or were left to Flux."""

from collections.abc import Callable, Iterable, Iterator

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.helm_records import newest_revision, revisions
from talos_stack.clients.kubernetes.ownership import is_taken_by_flux
from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, from_lines
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.platform.changes import Change, Prune
from talos_stack.lifecycle.platform.recorded import (
    applied_resources,
    handovers,
    parts_of,
    single_objects,
)
from talos_stack.settings.problems import join_names
from talos_stack.settings.registry import ADDONS
from talos_stack.settings.stack import StackSettings, setting_of

Connect = Callable[[], KubernetesApi]


def lost_data(stack: StackSettings, history: History) -> Iterator[str]:
    """Refuses to remove an add-on that has data on the nodes, unless it had `destroyData`."""
    charts = {release.get("chart") for release in history.releases.values()}
    for key, data in dig(history.dynamic("DataGuard", "data"), "kept", {}).items():
        chart = getattr(ADDONS.get(key), "chart", None)
        was_installed = not chart or chart.name in charts
        if key not in stack.platform and was_installed and key not in handovers(history):
            yield (
                f"Removing addons.{key} would destroy {data}. Fix: put it back. If you mean "
                "it, give it `destroyData: true`, run `pulumi up`, and then remove it."
            )


def with_nodes_down(stack: StackSettings, history: History, connect: Connect) -> Iterator[str]:
    """An add-on that cleans up after itself as its pods stop cannot do so where no kubelet runs."""
    for key in parts_of(history).keys() - stack.platform.keys() - handovers(history).keys():
        if not (harm := getattr(ADDONS.get(key), "left_on_a_dead_node", "")):
            continue
        try:
            nodes = connect().list(Ref("v1", "Node", ""))
        except StackError:
            # The deletion's own finding tells that the cluster could not be asked.
            return
        staying = {node.name for node in stack.nodes}
        if down := sorted(staying & {Ref.of(node).name for node in nodes if _is_silent(node)}):
            yield (
                f"addons.{key} cannot be removed while there is no answer from {join_names(down)}. "
                f"There, {harm}. Fix: bring each such node back, or delete its line."
            )


def _is_silent(node: Document) -> bool:
    conditions = dig(node, "status.conditions", ())
    return any(
        (condition["type"], condition["status"]) == ("Ready", "Unknown") for condition in conditions
    )


def during_a_rotation(changes: Iterable[Change]) -> Iterator[str]:
    """Pulumi deletes a resource with the kubeconfig in its state, which the rotation voids."""
    for change in changes:
        if isinstance(change, Prune) and change.is_removed and change.objects.applied_as:
            yield (
                f"{change.objects.owner.name} cannot be removed in a run that rotates the "
                "certificate authorities. Fix: put it back, and remove it in the next run."
            )


def left_to_flux(stack: StackSettings, history: History, connect: Connect) -> Iterator[str]:
    for key, handover in handovers(history).items():
        part = parts_of(history).get(key, {})
        try:
            if key not in stack.platform:
                yield from _abandoned(key, part, handover, history, connect)
            elif key not in stack.handed_over:
                yield from _taken_back(key, part, handover, history, connect)
        except StackError as error:
            yield (
                f"{setting_of(key)} was left to Flux, and the cluster could not be asked what Flux "
                f"has done with it ({error}). Fix: make this edit when the Kubernetes API answers."
            )


def _abandoned(
    key: str, part: Document, handover: Document, history: History, connect: Connect
) -> Iterator[str]:
    # A state from before release 0.3.0 does not say what it needs.
    needs = part.get("needs", ["what the stack has set up for it"])
    if not needs or part.get("destroyData"):
        return
    api, recorded = connect(), handover["revisions"]
    # A release is known to be uninstalled only where Helm had a record of it, and has none now.
    is_running = any(not number or revisions(api, path) for path, number in recorded.items())
    if is_running or (not recorded and _objects(key, part, history, api)):
        yield (
            f"{setting_of(key)} still runs, under Flux, and would lose {join_names(needs)}. Fix: "
            "keep "
            "it in the stack file and in `takesOver`, where it changes nothing that Flux installs, "
            "until Flux has uninstalled it. To take that away anyway, first run `pulumi up` with "
            "`destroyData: true` on it."
        )


def _taken_back(
    key: str, part: Document, handover: Document, history: History, connect: Connect
) -> Iterator[str]:
    fix = f"Fix: put {key.rpartition('.')[2]} back into addons.flux.takesOver."
    for path, revision in handover["revisions"].items():
        if path not in history.releases or newest_revision(connect(), path) != revision:
            yield f"The release {path} belongs to Flux by now, and cannot be taken back. {fix}"
            return
    if any(map(is_taken_by_flux, _objects(key, part, history, connect()))):
        yield f"{setting_of(key)} belongs to Flux by now, and cannot be taken back. {fix}"


def _objects(key: str, part: Document, history: History, api: KubernetesApi) -> list[Document]:
    holds = {*part.get("holds", ()), key.replace("manifests.", "Manifests ")}
    refs = [ref for ref in single_objects(history) if str(ref) in holds]
    for name, outputs in applied_resources(history).items():
        refs += from_lines(outputs["objects"]) if name in holds else ()
    return [live for ref in refs if (live := api.find(ref))]
