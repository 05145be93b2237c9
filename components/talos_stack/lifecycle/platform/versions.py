"""The steps from one version of a chart to another that its own project allows."""

from talos_stack.addons.base import ChartAddon, DataAddon
from talos_stack.settings.pins import Chart
from talos_stack.settings.registry import ADDONS


def refused_step(running: Chart, wanted: Chart) -> str | None:
    """Checks a version step by the chart's name, so the rule also covers a user's own release."""
    addon = addon_of(wanted)
    if not (addon and (rule := addon.upgrade_rule)) or len(running.numbers + wanted.numbers) < 6:
        return None
    (major, minor, _), old, new = running.numbers, running.numbers, wanted.numbers
    subject, steps = f"version {wanted.version}", new[1] - minor if new[0] == major else 0
    if new < old and (
        rule.goes_back == "never" or (rule.goes_back == "patch" and new[:2] < old[:2])
    ):
        return (
            f"{subject} is a downgrade from {running.version}, which {rule.project} does not "
            f"support. Fix: set its `version` to {running.version}."
        )
    if abs(steps) > 1:
        return (
            f"{subject} skips a minor version from {running.version}, which {rule.project} does "
            "not support. Fix: set its `version` to the newest "
            f"{major}.{minor + steps // abs(steps)}, run `pulumi up`, and go on from there."
        )
    return None


def is_data_chart(chart: Chart) -> bool:
    return bool((addon := addon_of(chart)) and issubclass(addon, DataAddon))


def addon_of(chart: Chart) -> type[ChartAddon] | None:
    name = chart.name.rpartition("/")[2]
    charted = (addon for addon in ADDONS.values() if issubclass(addon, ChartAddon))
    return next((addon for addon in charted if addon.chart.name.rpartition("/")[2] == name), None)
