"""Everything that can be known to be wrong with a stack before it runs."""

from collections.abc import Iterator, Mapping
from functools import partial

from talos_stack.checks.hazards import hazards
from talos_stack.render.generator import Generator
from talos_stack.render.nodes import Rendering
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.base import if_valid, while_valid
from talos_stack.settings.problems import Problem
from talos_stack.settings.reading import Reading


def examine(
    reading: Reading, secrets: Mapping[str, str] | None = None, generator: Generator | None = None
) -> None:
    """Adds the problems of the nodes' configurations. Missing `secrets` get placeholders."""
    if reading.partial and (rendering := if_valid(partial(Rendering, reading.partial))):
        reading.add(while_valid(_patch_problems, rendering))
        if reading.is_valid:
            from talos_stack.checks.emptied_lists import emptied_lists
            from talos_stack.checks.validation import validation_problems

            reading.add(emptied_lists(reading.partial))
            if reading.partial.manifests:
                reading.add(PlatformRendering(reading.partial).overlaps())
            reading.add(validation_problems(rendering, secrets or {}, generator))


def _patch_problems(rendering: Rendering) -> Iterator[Problem]:
    deletions: dict[tuple[str, str], bool] = {}
    # Two nodes of each group are checked, since a shared patch may be right for only one of them.
    for rendered in (member for group in rendering.alike for member in group[:2]):
        yield from rendered.fitting.problems
        yield from hazards(rendered)
        for deletion, was_there in rendered.fitting.deletions.items():
            deletions[deletion] = was_there or deletions.get(deletion, False)
    for (where, field), was_there in deletions.items():
        if not was_there:
            fix = "correct its spelling, or remove it."
            yield Problem(where, field, "is deleted, but no node has it", fix, warning=True)
