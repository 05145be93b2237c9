"""The start of every run: the plan, and every refusal, before the first resource exists.

Only this stops a run under all of Pulumi's flags. A resource's own check is skipped by `--target`,
and other resources act while it is still being asked.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pulumi
from pulumi.runtime.config import get_config

from talos_stack.common.documents import Document, dig, without_empty
from talos_stack.common.errors import StackError
from talos_stack.lifecycle.forecast import Forecast
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.platform import recorded
from talos_stack.lifecycle.platform.wanted import next_attempts, objects_digest
from talos_stack.lifecycle.recovery.restore import Assignment, Part
from talos_stack.lifecycle.stack_plan import StackPlan, clear_the_way, plan_stack
from talos_stack.render.nodes import Rendering
from talos_stack.render.platform import PlatformRendering
from talos_stack.runtime.announcing import announce, refuse
from talos_stack.runtime.history import history_of_this_stack
from talos_stack.runtime.own_releases import OwnReleases
from talos_stack.runtime.secrets import StackSecrets
from talos_stack.runtime.spec import ClusterSpec
from talos_stack.settings.stack import full_key

UNPROTECTED = (
    "cluster.deletionProtection is lifted, so `pulumi destroy` works. The nodes and the platform "
    "are left as they are, since etcd has no quorum."
)


@dataclass(frozen=True)
class Checked:
    """A stack that has passed the preflight."""

    rendering: Rendering
    history: History
    assignment: Assignment | None
    """The part of a restore that this run is to do."""
    plan: StackPlan = field(default_factory=StackPlan)
    attempts: dict[str, Document] = field(default_factory=dict)
    """What this run will try to apply and install."""
    objects: str = ""
    """A digest of the platform's single objects."""
    only_unprotects: bool = False
    """The cluster is dead, and the user has just lifted its protection."""
    stops_below_the_platform: bool = False
    """The run also has edits of the platform. Only a failure keeps Pulumi from making them."""

    @property
    def restored(self) -> str | None:
        """The last restore that is finished once this run has ended."""
        if self.assignment and self.assignment.part is Part.REST:
            return self.assignment.restore.id
        if (last := self.history.last_restore) and not self.history.unfinished_restore:
            return last.id
        return self.history.receipt.get("restored")

    def pause(self, after: Part) -> None:
        """Ends a run that has declared all that this part of a restore needs.

        Only a program that fails keeps Pulumi from going on to its deletions. Older engines also
        trip over a target while the stack file drops a resource. The error has no text, by which
        `restore` tells it from any other.
        """
        if self.assignment and self.assignment.part is after:
            raise pulumi.RunError("")

    @property
    def receipt(self) -> Document:
        has_missed_the_api = bool(dig(self.history.roster, "drift.missedApi"))
        facts = {
            "objects": pulumi.Output.secret(self.objects),
            "refreshMissedApi": has_missed_the_api,
        }
        return facts | without_empty(restored=self.restored)


def _configured(key: str) -> str | None:
    secret: str | None = get_config(full_key(key))
    return secret


def secret_texts(spec: ClusterSpec, history: History) -> dict[str, str]:
    # A secret that is an Output counts as unchanged here. The roster compares the real values.
    texts = dict(history.roster.get("secrets", {}))
    return texts | (spec.secrets.texts if isinstance(spec.secrets, StackSecrets) else {})


def refuse_early(spec: ClusterSpec) -> None:
    """Raises each refusal as the settings are read, for a program that makes its own machines.

    Pulumi may replace such a machine as soon as it is declared, which is before `Cluster` plans.
    """
    stack = spec.stack
    history = history_of_this_stack().of_cluster(stack.name, f"{stack.name}-")
    # A `TalosCluster` by itself has no guard. Its nodes may bring patches that are not known yet.
    is_whole = history.roster and history.dynamic("DataGuard", "data")
    if not is_whole or Assignment.of_this_run(stack.name):
        return
    secret = secret_texts(spec, history).get
    forecast = Forecast(Rendering(stack), history, secret)
    if not stack.cluster.deletion_protection and _is_dead_and_protected(forecast, history):
        return
    platform = PlatformRendering(stack)
    attempts = next_attempts(platform, history, secret, set())
    refuse(plan_stack(forecast, history, platform, attempts, _configured))


def preflight(
    spec: ClusterSpec, history: History, platform: PlatformRendering | None = None
) -> Checked:
    """Shows the plan, or raises."""
    texts = secret_texts(spec, history)
    checked = Checked(Rendering(spec.stack), history, Assignment.of_this_run(spec.stack.name))
    try:
        checked = _planned(checked, platform, texts.get)
    except StackError as error:
        raise pulumi.RunError(str(error)) from None
    OwnReleases.of_this_program(checked.history)
    return checked


def _planned(
    checked: Checked, platform: PlatformRendering | None, secret: Callable[[str], str | None]
) -> Checked:
    history, cluster = checked.history, checked.rendering.stack.cluster
    forecast = Forecast(checked.rendering, history, secret)
    part = checked.assignment.part if checked.assignment else None
    if platform:
        rolled_back: set[str] = set()
        if part in (Part.STORAGE, Part.REST):
            from talos_stack.lifecycle.platform.rolled_back import as_restored

            with forecast.observer() as observer:
                history, rolled_back = as_restored(observer.api, history)
        attempts = next_attempts(platform, history, secret, rolled_back)
        objects = objects_digest(platform, secret)
        checked = replace(checked, history=history, attempts=attempts, objects=objects)
    if part is Part.NODES:
        # The command has shown that plan, and the roster makes it again.
        return checked
    planned = plan_stack(forecast, history, platform, checked.attempts, _configured, restoring=part)
    if not part and not cluster.deletion_protection and _is_dead_and_protected(forecast, history):
        return _only_unprotecting(checked, planned)
    announce(planned, roster=history.roster_urn)
    if planned.platform.has_leftovers and not pulumi.runtime.is_dry_run():
        with forecast.observer() as observer:
            clear_the_way(planned.platform, observer.api, cluster.node_timeout)
    return replace(checked, plan=planned)


def _is_dead_and_protected(forecast: Forecast, history: History) -> bool:
    record = forecast.record
    if not record.state or dig(history.dynamic("Safeguard", "deletion-protection"), "lifted"):
        return False
    # With a new node in the stack file, the run would order its machine.
    recorded_names = {node.name for node in (*record.state.nodes, *record.attempted)}
    if not (
        history.dynamic("DataGuard", "data") and recorded_names.issuperset(forecast.wanted.by_name)
    ):
        return False
    with forecast.observer() as observer:
        return not observer.etcd().has_quorum


def _only_unprotecting(checked: Checked, planned: StackPlan) -> Checked:
    history = checked.history
    is_edited = (
        planned.platform != StackPlan().platform
        or checked.attempts != recorded.attempts(history)
        or checked.objects != history.receipt.get("objects")
    )
    stops = is_edited and not pulumi.runtime.is_dry_run()
    if not stops:
        pulumi.log.warn(UNPROTECTED)
    return replace(
        checked,
        plan=StackPlan(dns_secrets=planned.dns_secrets),
        only_unprotects=True,
        stops_below_the_platform=stops,
    )
