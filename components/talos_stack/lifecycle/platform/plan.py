"""One pure function from changes and findings to refusals, or to what will be done."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref
from talos_stack.lifecycle.platform.adoption import described
from talos_stack.lifecycle.platform.changes import (
    Adopt,
    Change,
    Install,
    Prune,
    ScaleDown,
    Uninstall,
    Upgrade,
)
from talos_stack.lifecycle.platform.contents import Objects, Owner
from talos_stack.lifecycle.platform.findings import Finding
from talos_stack.lifecycle.platform.versions import is_data_chart, refused_step
from talos_stack.settings.problems import join_names

HEADING = "The plan for the platform:"


@dataclass(frozen=True)
class Preparation:
    """What the plan has decided for a release's upgrade."""

    rolls_back: bool = False
    crds: tuple[Document, ...] = field(default=(), repr=False)
    adopts: int = 0
    """The revision in Helm's record from which someone else's release is continued."""


@dataclass
class PlatformPlan:
    refusals: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """The changes that could not be checked. A preview shows them, and a run refuses them."""
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    preparations: dict[str, Preparation] = field(default_factory=dict)
    """By `namespace/name`, for the releases that change."""
    stale_records: list[Ref] = field(default_factory=list)
    resumed: list[str] = field(default_factory=list)
    orphans: list[Objects] = field(default_factory=list)
    """Like `stale_records` and `resumed`, leftovers of a failed run. The next run clears them."""

    @property
    def has_leftovers(self) -> bool:
        return bool(self.stale_records or self.resumed or self.orphans)


def plan(findings: Mapping[Change, Finding]) -> PlatformPlan:
    planned = PlatformPlan()
    for change, finding in findings.items():
        match change:
            case Install(release):
                planned.preparations[release.path] = Preparation()
                planned.stale_records += finding.stale_records
                if finding.stale_records:
                    planned.lines.append(
                        f"{release.owner.name}: finish an install that was cut short."
                    )
            case Adopt():
                _plan_adoption(planned, change, finding)
            case Upgrade():
                _plan_upgrade(planned, change, finding)
            case Uninstall(release, is_moved):
                what = f"uninstall the release {release.path}"
                _plan_deletion(planned, release.owner, what, finding, is_removed=not is_moved)
            case Prune(objects, is_removed):
                _plan_pruning(planned, objects, finding, is_removed)
            case ScaleDown(owner, ref, replicas):
                _plan_deletion(planned, owner, f"scale {ref} to {replicas}", finding, False)
    return planned


def _plan_upgrade(planned: PlatformPlan, upgrade: Upgrade, finding: Finding) -> None:
    release, owner = upgrade.release, upgrade.release.owner
    # The state also records an upgrade that failed, and going back from that is no downgrade.
    running = (
        upgrade.before.chart.version if finding.running_version is None else finding.running_version
    )
    old, is_same_chart = release.chart.at(running), upgrade.before.chart.name == release.chart.name
    if is_same_chart and (refusal := refused_step(old, release.chart)):
        planned.refusals.append(f"{owner.name}: {refusal}")
    elif is_same_chart and release.chart.numbers < old.numbers:
        planned.warnings.append(
            f"The chart {release.name} is downgraded from {running} to {release.chart.version}. "
            "Few charts can use the CRDs or data of a newer version."
        )
    if finding.fault:
        planned.unchecked.append(
            f"{owner.name}: the release {release.path} is not upgraded, since {finding.fault}. "
            "Fix: mend that first, in a run of its own if it takes an edit."
        )
    elif finding.unrendered and upgrade.changes_the_chart:
        planned.warnings.append(
            f"{owner.name}: any new CRD in the chart's crds/ is not applied: {finding.unrendered}."
        )
    how = f"no longer renders {_names(finding.going)}" if finding.going else "has fewer replicas"
    subject = f"{owner.name}: the upgrade of {release.path} {how}"
    if finding.data and not owner.destroy_data:
        planned.refusals.append(
            f"{subject}, which would destroy {_names(finding.data)}. Fix: take the edit back, or "
            f"give it {owner.setting}."
        )
    elif finding.going or finding.data:
        planned.lines.append(f"{subject}{_data_loss_clause(finding)}.")
    if finding.is_midway:
        planned.resumed.append(release.path)
        planned.lines.append(f"{owner.name}: go on from an upgrade that stopped halfway.")
    if finding.crds:
        crds = _names(map(Ref.of, finding.crds))
        planned.lines.append(f"{owner.name}: apply {crds} from the chart's crds/.")
    planned.preparations[release.path] = Preparation(_may_roll_back(upgrade, finding), finding.crds)


def _plan_adoption(planned: PlatformPlan, adoption: Adopt, finding: Finding) -> None:
    release = adoption.release
    planned.lines.append(described(adoption))
    _plan_upgrade(planned, adoption, finding)
    if finding.only_at_install:
        planned.refusals.append(
            f"{release.owner.name}: the release {release.path} cannot be adopted, since its chart "
            f"would make {_names(finding.only_at_install)} anew, as for a first install. Fix: give "
            "it the values that it generates there, or leave it out of the stack file."
        )
    # A rollback of the provider's first step would uninstall the release.
    planned.preparations[release.path] = Preparation(False, finding.crds, adoption.revision)


def _may_roll_back(upgrade: Upgrade, finding: Finding) -> bool:
    """New code may already have changed the data, or what is stored under the CRDs."""
    keeps_state = finding.has_crds or finding.crds or is_data_chart(upgrade.release.chart)
    migrates = upgrade.changes_the_chart and keeps_state
    is_unsafe = finding.fault or finding.is_midway or finding.has_volumes or migrates
    return bool(finding.running_version) and not is_unsafe


def _plan_pruning(
    planned: PlatformPlan, objects: Objects, finding: Finding, is_removed: bool
) -> None:
    going = objects.refs if finding.fault else finding.going
    if going:
        _plan_deletion(planned, objects.owner, f"delete {_names(going)}", finding, is_removed)
    if finding.staying:
        planned.lines.append(
            f"{objects.owner.name}: leave {_names(finding.staying)} in the cluster."
        )
    if objects.is_orphaned and not finding.fault:
        planned.orphans.append(objects)


def _plan_deletion(
    planned: PlatformPlan, owner: Owner, what: str, finding: Finding, is_removed: bool
) -> None:
    consent = f"give it {owner.setting}"
    if is_removed:
        consent = f"put it back, {consent}, run `pulumi up`, and then remove it"
    subject = f"{owner.name}: the run would {what}"
    if owner.destroy_data:
        planned.lines.append(f"{owner.name}: {what}{_data_loss_clause(finding)}.")
    elif finding.fault:
        planned.refusals.append(
            f"{subject}, and what would go with that is unknown, since {finding.fault}. Fix: run "
            f"this when the Kubernetes API answers, or {consent}."
        )
    elif finding.of_flux:
        planned.refusals.append(
            f"{subject}, but Flux has taken {_names(finding.of_flux)}. Fix: put it back, name it "
            f"in addons.flux.takesOver and run `pulumi up`. To delete it anyway, {consent}."
        )
    elif finding.data:
        planned.refusals.append(
            f"{subject}, and so destroy {_names(finding.data)}. Fix: take the edit back. "
            f"If you mean it, {consent}."
        )
    else:
        planned.lines.append(f"{owner.name}: {what}. No data goes.")


def _data_loss_clause(finding: Finding) -> str:
    if finding.fault:
        return f", with whatever data that holds, since {finding.fault}"
    return f". This DESTROYS {_names(finding.data)}" if finding.data else ". No data goes"


def _names(refs: Iterable[Ref]) -> str:
    return join_names([str(ref) for ref in refs], most=30)
