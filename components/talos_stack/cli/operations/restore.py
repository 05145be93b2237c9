"""`talos-stack restore`: rebuilds the stack from a snapshot and the machines that are left."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from talos_stack.cli.operations import restore_volumes, snapshots
from talos_stack.cli.operations.live import LiveStack
from talos_stack.cli.operations.restore_runs import Survey, bring_up, run_part, survey
from talos_stack.clients.kubernetes.snapshot import Snapshot
from talos_stack.common.errors import StackError
from talos_stack.lifecycle.observation import Machine, Reach
from talos_stack.lifecycle.observer import Observer
from talos_stack.lifecycle.platform.rolled_back import revived_releases
from talos_stack.lifecycle.recovery.etcd import restored_by
from talos_stack.lifecycle.recovery.plan import Goal, Recovery
from talos_stack.lifecycle.recovery.restore import Assignment, Part, Restore
from talos_stack.lifecycle.storage.base import Loss
from talos_stack.settings.addresses import API
from talos_stack.settings.problems import join_names
from talos_stack.sites.base import Remains, SiteRepair, site_of

Consent = Callable[[LiveStack], None]
"""Asks the user, and raises unless the answer is yes."""


def restore(
    stack: str | None, source: str | None, consent: Consent, cluster: str | None = None
) -> None:
    with LiveStack.locked(stack, "restore", cluster) as live:
        snapshot, attempt = _snapshot_and_attempt(live, source)
        surveyed = survey(live, Assignment(live.settings.name, attempt, Part.NODES))
        recovery = _observe_recovery(live, surveyed, attempt, snapshot)
        if not source and attempt == live.history.unfinished_restore:
            _refuse_if_etcd_may_be_restored(recovery)
        planned, at_the_site = recovery.plan(), _site_repair(live, surveyed, recovery)
        if refused := [*planned.refusals, *at_the_site.refusals]:
            raise StackError("\n\n".join([*refused, "Nothing was changed."]))
        rest = ["The cluster: bring all else back to the stack file."]
        if restore_volumes.kinds_of(live.settings):
            rest.insert(0, "The volumes: keep those that are whole, and bring back what can be.")
        _show(
            "The plan:", [*at_the_site.steps, *_creation_lines(surveyed), *planned.lines(), *rest]
        )
        _show("What is lost:", list(_losses(live, surveyed, recovery)))
        consent(live)
        for step in at_the_site.steps.values():
            step()

    # Each run takes the lock itself. Between them, the state shows that a restore is under way.
    nodes = Assignment(
        live.settings.name,
        replace(attempt, rebuilt=tuple(node.name for node in recovery.rebuilt)),
        Part.NODES,
        recovery.goal.is_etcd_restored,
    )
    with nodes.carrying(snapshot) as assignment:
        run_part(live, assignment, surveyed.targets)
    for addon in restore_volumes.updated_first(snapshot, live.settings):
        bring_up(live.reopened(), nodes, addon)
    outcomes = restore_volumes.bring_back(live, snapshot, frozenset(nodes.restore.rebuilt))
    try:
        run_part(live, replace(nodes, part=Part.REST))
    finally:
        if outcomes:
            _show("The volumes:", outcomes)
    _report(live.reopened(), snapshot)


def _snapshot_and_attempt(live: LiveStack, source: str | None) -> tuple[Snapshot, Restore]:
    """An interrupted restore continues with its own snapshot, unless another is named."""
    unfinished = live.history.unfinished_restore
    snapshot = snapshots.fetch(live, source or (unfinished.snapshot if unfinished else None))
    if unfinished and unfinished.digest == snapshot.digest:
        return snapshot, unfinished
    identity = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    rebuilt = unfinished.rebuilt if unfinished else ()
    return snapshot, Restore(identity, snapshot.name, snapshot.digest, rebuilt)


def _observe_recovery(
    live: LiveStack, surveyed: Survey, attempt: Restore, snapshot: Snapshot
) -> Recovery:
    forecast = live.forecast()
    record, generations = forecast.record, live.history.generations
    if not record.state or not generations.machine_secrets:
        raise StackError(f"The stack {live.name} is not up. Run `pulumi up -s {live.name}` first.")
    nodes = (replace(node, address=surveyed.addresses[node.name]) for node in forecast.wanted.nodes)
    wanted = replace(forecast.wanted, nodes=tuple(nodes))
    with Observer(
        record, wanted, forecast.talosctl, lambda _: None, generations.rotation
    ) as observer:
        seen = observer.everything(also=wanted.by_name)
        is_restored = seen.kubelets is not None and restored_by(observer.api) == attempt.id
    # A hosted machine that has yet to be made, or to get its image, will be blank.
    coming = {
        node.address: Machine(Reach.BLANK)
        for node in (() if wanted.resets_machines else wanted.nodes)
        if record.is_new(node) and seen.machine(node).reach in (Reach.SILENT, Reach.UNASKED)
    }
    seen = replace(seen, machines={**seen.machines, **coming})
    authority = b64decode(generations.machine_secrets["certs"]["k8s"]["cert"]).decode()
    goal = Goal(attempt, snapshot, "" if generations.rotation else authority, is_restored)
    return Recovery(record, wanted, seen, goal)


def _refuse_if_etcd_may_be_restored(recovery: Recovery) -> None:
    seen, snapshot = recovery.seen, recovery.goal.snapshot.name
    if seen.etcd.healthy and seen.kubelets is None:
        raise StackError(
            f"etcd runs, and may be the restored one, but that cannot be asked: {seen.api_fault}. "
            "Nothing was changed. Fix: run this again once the Kubernetes API has started. To "
            f"restore etcd anew in any case, name the snapshot: `talos-stack restore {snapshot}`."
        )


def _site_repair(live: LiveStack, surveyed: Survey, recovery: Recovery) -> SiteRepair:
    rebuilt = set(recovery.rebuilt)
    remains = Remains(
        surveyed.made,
        [node.name for node in recovery.wanted.nodes if node not in rebuilt],
        live.talosctl.answers,
    )
    return site_of(live.settings).repair(live.settings, live.history, live.secret, remains)


def _creation_lines(surveyed: Survey) -> Iterator[str]:
    for kind, names in sorted(surveyed.made.items()):
        yield f"Make the {kind} {join_names(sorted(names))}."


def _losses(live: LiveStack, surveyed: Survey, recovery: Recovery) -> Iterator[str]:
    snapshot = recovery.goal.snapshot
    if recovery.goal.is_etcd_restored:
        yield f"Nothing more in Kubernetes. etcd runs from {snapshot.name} already, and is kept."
    else:
        when = f"{snapshot.taken_at:%Y-%m-%d %H:%M} UTC" if snapshot.taken_at else "it was taken"
        yield f"Whatever changed in Kubernetes after {snapshot.name}, that is since {when}."
        if recovery.seen.etcd.has_quorum and recovery.seen.kubelets is not None:
            yield "etcd has a quorum, so the cluster itself needs no restore."
    for purpose in surveyed.lost_addresses:
        clients = " Every kubeconfig has to be fetched again." if purpose == API else ""
        yield (
            f"The {purpose} address {live.outputs['addresses'].get(purpose, '')} is lost for "
            f"good. The stack's own DNS records follow the new one, and no others do.{clients}"
        )
    if moved := [name for name, address in surveyed.addresses.items() if not address]:
        yield f"{join_names(moved)}: the new machines have other addresses."
    rebuilt = frozenset(node.name for node in recovery.rebuilt)
    yield from restore_volumes.losses(Loss(snapshot, recovery.wanted, rebuilt), live.settings)


def _report(live: LiveStack, snapshot: Snapshot) -> None:
    with live.forecast().observer() as observer:
        for release in revived_releases(observer.api, live.history):
            namespace, name = release.split("/")
            print(
                f"The release {release} came back with the snapshot, and is not in the stack file. "
                f"To remove it with its data, run `helm uninstall -n {namespace} {name}`."
            )
    print(f"The stack {live.name} is restored from {snapshot.name}.")


def _show(heading: str, lines: list[str]) -> None:
    print(heading, *(f"- {line}" for line in lines), "", sep="\n", flush=True)
