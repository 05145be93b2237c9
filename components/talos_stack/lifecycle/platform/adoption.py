"""Which running Helm releases a stack takes in place, and what the plan says of them.

A release is upgraded by Helm itself, and then continued by the provider with the same values.
Pulumi's own import is not used, since it would put the running values into the state in clear text.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from talos_stack.lifecycle.platform.changes import Adopt, Change, Install, are_same, is_known
from talos_stack.lifecycle.platform.findings import Finding
from talos_stack.settings.pins import LocalChart
from talos_stack.settings.problems import join_names

CILIUM = "addons.cilium"


def adoptions(findings: Mapping[Change, Finding], was_taken_over: bool) -> dict[Change, Adopt]:
    """Any other cluster adopts only its pod network, so that a clash of names harms no one."""
    adopted: dict[Change, Adopt] = {}
    for change, finding in findings.items():
        if not (isinstance(change, Install) and (running := finding.foreign)):
            continue
        release = change.release
        is_allowed = was_taken_over or release.owner.name == CILIUM
        if is_allowed and not running.is_of_flux and running.chart_name == _chart_name(change):
            chart = release.chart.at(running.chart_version)
            before = replace(release, chart=chart, values=running.values)
            adopted[change] = Adopt(before, release, running.number)
    return adopted


def taken_names(findings: Mapping[Change, Finding]) -> Iterator[str]:
    """Refuses a release whose name is taken in the cluster, and which is not adopted.

    Only a stack file's releases are checked. A program may import one in the run that declares it.
    """
    for change, finding in findings.items():
        if not (isinstance(change, Install) and (running := finding.foreign)):
            continue
        release = change.release
        uninstall = f"helm uninstall {release.name} -n {release.namespace}"
        fix = f"give yours another name, or run `{uninstall}`"
        whose = "that is not in the stack's state"
        if running.is_of_flux:
            whose, fix = "that Flux manages", "leave it to Flux, and take it out of the stack file"
        elif running.chart_name != _chart_name(change):
            whose += f", of the chart {running.chart_name}"
        yield (
            f"{release.owner.name}: the cluster has a Helm release {release.path} {whose}, so it "
            f"cannot be installed. Fix: {fix}."
        )


def foreign_network(findings: Mapping[Change, Finding]) -> Iterator[str]:
    """For a cluster whose pod network is someone else's: Cilium must not be installed beside it."""
    for change, finding in findings.items():
        if isinstance(change, Install) and change.release.owner.name == CILIUM:
            why = finding.fault or f"the cluster has no Helm release {change.release.path} to adopt"
            if not finding.foreign:
                yield (
                    f"cluster.cni = cilium: cannot change while the cluster runs, since {why}. "
                    "Fix: set it back to none, or build a new stack and move the workloads over."
                )


def described(adoption: Adopt) -> str:
    before, release = adoption.before, adoption.release
    steps = list(_changed_values(before.values, release.values, ""))
    values = f"These values change: {join_names(steps, 200)}" if steps else "No value changes"
    versions = f"{before.chart.version} to {release.chart.version}"
    chart = f", and take its chart from {versions}" if adoption.changes_the_chart else ""
    return (
        f"{release.owner.name}: adopt the running release {release.path} in place{chart}. {values}."
    )


def _chart_name(change: Install) -> str:
    chart = change.release.chart
    return chart.own_name if isinstance(chart, LocalChart) else chart.name.rpartition("/")[2]


def _changed_values(before: Any, after: Any, path: str) -> Iterator[str]:
    """Only switches and numbers are shown, since any text may be a secret."""
    if isinstance(before or {}, Mapping) and isinstance(after or {}, Mapping) and (before or after):
        old, new = before or {}, after or {}
        for key in sorted({*old, *new}):
            yield from _changed_values(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif before is None and after is not None:
        yield f"{path} ({_shown(after) or 'added'})"
    elif after is None and before is not None:
        yield f"{path} (removed)"
    elif not is_known(after):
        yield f"{path} (perhaps)"
    elif not are_same(before, after):
        yield (
            f"{path} ({_shown(before)} -> {_shown(after)})"
            if _shown(before) and _shown(after)
            else path
        )


def _shown(value: object) -> str:
    return json.dumps(value) if isinstance(value, int | float) and abs(value) < 100_000 else ""
