"""Asks the real `talosctl` about each distinct configuration, and finds what it objects to.

Talos does not say which patch it refuses. So parts of the user's patches are left out in turn,
to find the smallest part whose removal makes the complaint go away.
"""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from talos_stack.clients.talos import kinds
from talos_stack.clients.talos.command import INSTALL_TALOSCTL, client_version
from talos_stack.clients.talos.errors import CallFailed, NotInstalled, Undecodable, UnknownKeys
from talos_stack.common.documents import Step
from talos_stack.common.masking import masked_refusal
from talos_stack.common.waiting import in_parallel
from talos_stack.references import references_in
from talos_stack.render.dry_run import DryRun
from talos_stack.render.generator import Generator
from talos_stack.render.merging import HEADER, outline_of
from talos_stack.render.nodes import NodeRendering, Rendering
from talos_stack.settings.problems import NO_VALUE, Problem

Place = tuple[Step, ...]
"""The number of one of a node's patches, and the path inside it."""

_MOST_FAULTS = 8
# The fix for each pattern in `talosctl`'s message.
_FIXES = {
    "only allowed on control|can only be enabled on control|not allowed on non-control|worker": (
        "move the patch to the control planes' pool."
    ),
    "node label": "keep to letters, digits and inner - _ and dots, or use machine.nodeAnnotations.",
    "cannot (unmarshal|construct)": "give the field a value of its type.",
    "already (set|configured)|in both|conflicting documents": "keep one of the two forms.",
}


def validation_problems(
    rendering: Rendering, secrets: Mapping[str, str], generator: Generator | None
) -> Iterator[Problem]:
    talos = rendering.stack.cluster.talos_version
    try:
        client = client_version()
    except NotInstalled:
        client = None
    if not client or client.series < kinds.OLDEST_SERIES:
        what = "is not installed" if not client else f"is only {client}"
        fix = f"{INSTALL_TALOSCTL}, or install talosctl {talos} yourself."
        what += ", so the nodes' Talos configurations and your patches went unchecked"
        yield Problem("talosctl", NO_VALUE, what, fix, warning=True)
        return

    nodes = rendering.distinct
    for rendered in nodes:
        yield from _too_new(rendered)
    references = references_in([rendered.patches for rendered in nodes])
    secret_values = {
        reference: secrets[reference.name] for reference in references if reference.name in secrets
    }
    search = _Search(
        DryRun(rendering, secret_values, generator=generator), list(secret_values.values())
    )
    by_node = in_parallel(lambda index: search.problems(nodes[index]), range(len(nodes)))
    yield from (problem for problems in by_node.values() for problem in problems)


def _too_new(rendered: NodeRendering) -> Iterator[Problem]:
    client = client_version()
    sent = {title for patch in rendered.patches for title in outline_of(patch)}
    for patch in rendered.given:
        title = patch.field(())
        if title in sent and kinds.is_newer_than(client.series, patch.document):
            what = f"went unchecked, since talosctl {client} is older than this kind"
            yield Problem(patch.where(), title, what, f"{INSTALL_TALOSCTL}.", warning=True)


class _Search:
    def __init__(self, dry_run: DryRun, secrets: Sequence[str]) -> None:
        self._dry_run, self._secrets = dry_run, secrets

    def problems(self, rendered: NodeRendering) -> list[Problem]:
        problems: list[Problem] = []
        left_out: list[Place] = []
        said, refusal = self._ask(rendered, left_out)
        while said and len(problems) < _MOST_FAULTS:
            if not (place := self._culprit(rendered, left_out, said)):
                what = f"has a configuration of which Talos says: {_sentence(said)}"
                fix = "correct the settings or the patches that it names."
                return [*problems, Problem(rendered.node.key, NO_VALUE, what, fix, not refusal)]
            left_out.append(place)
            before, earlier_refusal = said, refusal
            said, refusal = self._ask(rendered, left_out)
            problems.append(self._problem(rendered, place, before, before - said, earlier_refusal))
            # A new complaint may only be about the absence of the part that was left out.
            # Talos stops at a document that it cannot read, so other faults show only afterwards.
            if earlier_refusal and not isinstance(earlier_refusal, Undecodable):
                said &= before
            elif not earlier_refusal and refusal:
                break
        return problems

    def _ask(
        self, rendered: NodeRendering, left_out: Sequence[Place]
    ) -> tuple[Counter[str], CallFailed | None]:
        """The lines of Talos's answer, and its refusal, which is None if they are only warnings."""
        given = [
            replace(patch, document=document)
            for number, patch in enumerate(rendered.given)
            if (number,) not in left_out
            and (document := _without(patch.document, _below(number, left_out)))
        ]
        refusal: CallFailed | None
        try:
            lines, refusal = self._dry_run.validate(replace(rendered, given=given)), None
        except CallFailed as failure:
            lines, refusal = failure.said.splitlines(), failure
        text = "\n".join(line for line in lines if not line.startswith("WARNING: "))
        text = masked_refusal(text, self._secrets)
        noise = r"\(?line \d+\)?:? ?|(\S+: )?\d+ errors? occurred:|^\s*\* "
        cleaned = (re.sub(noise, "", line).strip() for line in text.splitlines())
        return Counter(filter(None, cleaned)), refusal

    def _culprit(self, rendered: NodeRendering, left_out: list[Place], said: Counter[str]) -> Place:
        place: Place = ()
        inside: Any = [patch.document for patch in rendered.given]
        while isinstance(inside, dict | list):
            steps: list[Step] = list(inside if isinstance(inside, dict) else range(len(inside)))
            if len(place) == 1 and "kind" in inside:
                steps = [step for step in steps if step not in HEADER]
            parts = [(*place, step) for step in steps]
            rest = self._ask(rendered, [*left_out, *parts])[0]
            # Talos lists all that lies below an unknown key, and the key itself when it is empty.
            is_unknown = place and any(
                line.lstrip("- ") in _empty_spellings(place) for line in rest
            )
            if is_unknown or not said - rest:
                break
            step = self._offending_step(rendered, left_out, said, parts)
            place, inside = (*place, step), cast(Any, inside)[step]
        return place

    def _offending_step(
        self, rendered: NodeRendering, left_out: list[Place], said: Counter[str], parts: list[Place]
    ) -> Step:
        """Bisects the parts for one whose removal ends a complaint, and returns its last step."""

        def still_complains(start: int) -> bool:
            return not said - self._ask(rendered, [*left_out, *parts[start:]])[0]

        return parts[bisect(range(1, len(parts)), False, key=still_complains)][-1]

    def _problem(
        self,
        rendered: NodeRendering,
        place: Place,
        whole: Counter[str],
        said: Counter[str],
        refusal: CallFailed | None,
    ) -> Problem:
        number, *path = place
        patch, sentence = rendered.given[int(number)], _sentence(said or whole)
        if isinstance(refusal, UnknownKeys):
            what, fix = "is not a field that Talos knows", "correct its spelling or its indentation"
            talos, client = rendered.stack.talos_of(rendered.node), client_version()
            fix += (
                f". If it is new in Talos {talos}, {INSTALL_TALOSCTL}." if client < talos else "."
            )
        else:
            what = f"{'is refused by' if refusal else 'gets a warning from'} Talos: {sentence}"
            fixes = (fix for pattern, fix in _FIXES.items() if re.search(pattern, sentence))
            fix = next(fixes, "correct it, or remove it.")
        return Problem(
            patch.where(path), patch.field(path) or NO_VALUE, what, fix, warning=not refusal
        )


def _empty_spellings(place: Place) -> tuple[str, str]:
    return f"{place[-1]}: {{}}", f"{place[-1]}: []"


def _sentence(said: Counter[str]) -> str:
    text = " ".join(said)
    return re.sub(r"error decoding .*?: |unmarshal errors: |v1alpha1\.Config: ", "", text)[:400]


def _below(step: Step, places: Sequence[Place]) -> list[Place]:
    return [place[1:] for place in places if place[:1] == (step,)]


def _without(value: Any, places: Sequence[Place]) -> Any:
    """Returns a copy that lacks the parts at these places."""
    if not places or not isinstance(value, dict | list):
        return value
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {
        step: _without(inner, _below(step, places))
        for step, inner in entries
        if (step,) not in places
    }
    return kept if isinstance(value, dict) else list(kept.values())
