"""An empty list drops the stack's own items. Values copied from a chart often hold one."""

from collections.abc import Iterator
from typing import Any

from talos_stack.addons.install import Release
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings


def emptied_lists(stack: StackSettings) -> Iterator[Problem]:
    given = {
        key: settings for key, settings in stack.given_values.items() if settings and "." not in key
    }
    installs = PlatformRendering(stack).installs if given else {}
    for key, settings in given.items():
        for release in (step for step in installs[key].steps if isinstance(step, Release)):
            for setting, values in settings.items():
                yield from _emptied(setting, release.values, values)


def _emptied(setting: str, ours: Any, given: Any) -> Iterator[Problem]:
    if isinstance(ours, dict) and isinstance(given, dict):
        for key in (key for key in given if key in ours):
            yield from _emptied(f"{setting}.{key}", ours[key], given[key])
    elif isinstance(ours, list) and ours and given == []:
        what = "drops all that the stack puts into this list"
        fix = "remove it or, if you mean that, write [{$patch: replace}]."
        yield Problem(setting, given, what, fix, warning=True)
