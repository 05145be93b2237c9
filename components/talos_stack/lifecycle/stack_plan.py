"""The one plan for the whole stack. The preview, `up`, `summary` and `status` all use it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.dns import leaving
from talos_stack.lifecycle.forecast import HEADING as NODES_HEADING
from talos_stack.lifecycle.forecast import Forecast
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.platform import adoption, recorded
from talos_stack.lifecycle.platform.changes import Change, Upgrade, changes
from talos_stack.lifecycle.platform.contents import Contents
from talos_stack.lifecycle.platform.findings import Finding
from talos_stack.lifecycle.platform.plan import HEADING as PLATFORM_HEADING
from talos_stack.lifecycle.platform.plan import PlatformPlan, plan
from talos_stack.lifecycle.platform.wanted import wanted_contents
from talos_stack.lifecycle.recovery.restore import Part
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.stack import setting_of

if TYPE_CHECKING:
    from talos_stack.clients.kubernetes.api import KubernetesApi
    from talos_stack.lifecycle.observation import Observation
    from talos_stack.lifecycle.observer import Observer

COST = "The cost:"
Connect = Callable[[], "KubernetesApi"]


@dataclass
class StackPlan:
    refusals: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """What could not be checked. A preview shows it, and a run refuses it."""
    nodes: list[str] = field(default_factory=list)
    platform: PlatformPlan = field(default_factory=PlatformPlan)
    seen: "Observation | None" = None
    """None where no node had to be asked."""
    has_missed_the_api: bool = False
    """Whether a change of the platform could not be looked at in the cluster."""
    dns_secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """For the deletions of a stack that no longer writes DNS."""

    def sections(self) -> Iterator[str]:
        """The plan as text: the nodes' part and then the platform's, where it has any line."""
        unchecked = [line for line in self.unchecked if line not in self.platform.unchecked]
        for heading, lines in (
            (NODES_HEADING, [*self.nodes, *unchecked]),
            (PLATFORM_HEADING, [*self.platform.lines, *self.platform.unchecked]),
        ):
            if lines:
                yield "\n".join([heading, *(f"- {line}" for line in lines)])


def plan_stack(
    forecast: Forecast,
    history: History,
    platform: PlatformRendering | None,
    attempts: Mapping[str, Document],
    configured: Callable[[str], str | None],
    asks_everything: bool = False,
    restoring: Part | None = None,
) -> StackPlan:
    """There is no `platform` for a `TalosCluster` by itself.

    `configured` gives a secret of the stack's configuration, also one that nothing uses any more.
    Unless `asks_everything` is set, a cluster that has reached its stack file is not queried.
    """
    planned = StackPlan()
    if (restore := history.unfinished_restore) and not restoring:
        planned.refusals.append(restore.refusal)
    with ExitStack() as opened:
        observer = cache(lambda: opened.enter_context(forecast.observer()))
        if asks_everything or not (forecast.is_at_rest or restoring is Part.STORAGE):
            _plan_nodes(planned, forecast, observer(), asks_everything)

        def connect() -> "KubernetesApi":
            if planned.seen and planned.seen.kubelets is None:
                raise StackError(planned.seen.api_fault)
            return observer().api

        planned.nodes += _removed_apis(planned, forecast, platform, connect)
        if not platform:
            return planned
        # `status` may lack the site's SDK. A run has asked for it before this.
        with suppress(ModuleNotFoundError):
            site = resolve_name(platform.stack.site.resources)
            planned.refusals += site.refusals(platform.stack, history)
        planned.refusals += (clash.message for clash in platform.overlaps() if not clash.warning)
        dns = platform.stack.dns
        planned.dns_secrets = leaving.secrets(dns, history.every, configured)
        planned.refusals += leaving.refusals(dns, history.every, planned.dns_secrets.get)
        if history.roster or forecast.wanted.is_adopting:
            before = _plan_platform(planned, platform, forecast, history, attempts, connect)
            planned.platform.lines += _drift(connect, before, history) if asks_everything else ()
            if planned.has_missed_the_api and not planned.seen:
                planned.nodes += _silence(forecast, observer())
    return planned


def findings_of(pending: list[Change], connect: Connect) -> dict[Change, Finding]:
    if not pending:
        return {}
    from talos_stack.lifecycle.platform.observer import observe

    return observe(connect, pending)


def clear_the_way(planned: PlatformPlan, api: "KubernetesApi", seconds: float) -> None:
    """Removes what a run that failed has left, and for which Pulumi has no resource."""
    from talos_stack.clients.kubernetes.helm_records import resume
    from talos_stack.lifecycle.platform.appliers import provider_of

    for record in planned.stale_records:
        api.delete(record)
    for release in planned.resumed:
        resume(api, release)
    for objects in planned.orphans:
        provider, name = provider_of(objects)
        provider.applier(api, name, seconds).prune(objects.refs)


def _plan_nodes(
    planned: StackPlan, forecast: Forecast, observer: "Observer", asks_everything: bool
) -> None:
    from talos_stack.lifecycle.plan import plan
    from talos_stack.lifecycle.refusals import unchecked_changes
    from talos_stack.lifecycle.situation import Situation

    seen = planned.seen = observer.everything(forecast.wanted.by_name if asks_everything else ())
    nodes = plan(forecast.record, forecast.wanted, seen)
    planned.refusals += nodes.refusals
    planned.unchecked += unchecked_changes(Situation(forecast.record, forecast.wanted, seen))
    planned.nodes += nodes.lines()


def _silence(forecast: Forecast, observer: "Observer") -> list[str]:
    """Tells a cluster that is out of reach from one that has a fault."""
    from talos_stack.lifecycle.notes import UNASKED, likely_cause

    return (
        [] if observer.reaches_a_control_plane() else [f"{UNASKED} {likely_cause(forecast.wanted)}"]
    )


def _removed_apis(
    planned: StackPlan, forecast: Forecast, platform: PlatformRendering | None, connect: Connect
) -> list[str]:
    kubelets = map(planned.seen.kubelet, forecast.wanted.by_name) if planned.seen else ()
    running = [kubelet.version for kubelet in kubelets if kubelet.version]
    if planned.refusals or not running or min(running).series >= forecast.wanted.kubernetes.series:
        return []
    from talos_stack.lifecycle.removed_apis import still_in_use

    return still_in_use(connect(), forecast.wanted, min(running), forecast.rendering, platform)


def _plan_platform(
    planned: StackPlan,
    platform: PlatformRendering,
    forecast: Forecast,
    history: History,
    attempts: Mapping[str, Document],
    connect: Connect,
) -> Contents:
    """Returns what the state records."""
    stack, handovers = platform.stack, recorded.handovers(history)
    left_to_flux = {
        key for key in handovers if key in stack.handed_over or key not in stack.platform
    }
    wanted = wanted_contents(platform, left_to_flux, attempts)
    before = recorded.recorded_contents(history, wanted, left_to_flux)
    # Pulumi ignores every change to a release that is just being left to Flux.
    frozen = {setting_of(key) for key in stack.handed_over}
    pending = [
        change
        for change in changes(before, wanted)
        if not (isinstance(change, Upgrade) and change.release.owner.name in frozen)
    ]
    findings = findings_of(pending, connect)
    was_taken_over = forecast.wanted.is_adopting or history.was_taken_over
    if adopted := adoption.adoptions(findings, was_taken_over):
        findings = findings_of([adopted.get(change, change) for change in pending], connect)
    planned.platform = plan(findings)
    planned.has_missed_the_api = any(finding.fault for finding in findings.values())
    planned.refusals += adoption.taken_names(findings)
    if not forecast.record.state or forecast.record.state.fixed.get("cluster.cni") == "none":
        planned.refusals += adoption.foreign_network(findings)
    if handovers or pending:
        from talos_stack.lifecycle.platform import departures

        planned.refusals += departures.lost_data(stack, history)
        planned.refusals += departures.left_to_flux(stack, history, connect)
        planned.refusals += departures.with_nodes_down(stack, history, connect)
        if forecast.record.is_rotated_by(forecast.wanted):
            planned.refusals += departures.during_a_rotation(pending)
    planned.refusals += planned.platform.refusals
    planned.unchecked += planned.platform.unchecked
    return before


def _drift(connect: Connect, before: Contents, history: History) -> list[str]:
    from talos_stack.lifecycle.platform.drift import drift

    try:
        return list(drift(connect(), before, history))
    except StackError:
        # A cluster that does not answer is a fault of its own, which the nodes' plan has seen.
        return []
