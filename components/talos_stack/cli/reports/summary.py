"""A preview, as Markdown for a pull request."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from talos_stack.common.documents import Document, dig
from talos_stack.lifecycle.forecast import HEADING as NODES_HEADING
from talos_stack.lifecycle.platform.plan import HEADING as PLATFORM_HEADING
from talos_stack.render.fields import changed_fields, fields
from talos_stack.settings.problems import join_names

# GitHub takes 65,536 characters.
LONGEST = 60_000
# In the order in which they are listed.
_OPERATIONS = ("replace", "delete", "create", "update", "import")
# Those that keep the stack's own books, and stand for nothing outside it.
_BOOKKEEPING = ("Intent", "DataGuard", "Safeguard", "ServedKinds")
_ADDRESSES = ("ReservedIpBlock", "FloatingIp", "LoadBalancer")
_LOSSES = {
    **dict.fromkeys(_ADDRESSES, "The address {} would be {}, and cannot be had back."),
    **dict.fromkeys(("Device", "Server"), "The machine {} would be {}, with all on its disks."),
    "Secrets": "The cluster's certificate authorities ({}) would be {}.",
    "Release": "The chart {} would be {}.",
}
# The engine's placeholder for what a step has yet to produce.
_UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"


@dataclass(frozen=True)
class Step:
    op: str
    kind: str
    name: str
    before: Document
    after: Document

    @classmethod
    def of(cls, step: Document) -> "Step":
        _, _, types, name = step["urn"].split("::", 3)
        inputs = (dig(step, f"{side}.inputs", {}) for side in ("oldState", "newState"))
        return cls(step["op"], types.rpartition(":")[2], name, *inputs)


def code(text: object, longest: int = 300) -> str:
    """Text that stays text: no markup, link or mention works inside a code span."""
    line = " ".join(str(text).replace(_UNKNOWN, "(known after up)").split())[:longest]
    fence = "`" * (_most_backticks(line) + 1)
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def _block(text: str, longest: int = 4000) -> str:
    text = re.sub(r"<\{%[^%]*%\}>", "", text).strip()[:longest]
    fence = "`" * max(3, _most_backticks(text) + 1)
    return f"{fence}text\n{text}\n{fence}"


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def summarise(preview: Document, stack: str | None = None) -> str:
    """The most important comes first, so that only detail is lost to the size limit."""
    kept: list[str] = []
    room = LONGEST
    lines = list(_lines(preview, stack))
    for line in lines:
        if (room := room - len(line.encode()) - 1) < 0:
            kept.append(f"\n{len(lines) - len(kept)} more lines are in the job's log.")
            break
        kept.append(line)
    return "\n".join(kept) + "\n"


def _lines(preview: Document, stack: str | None) -> Iterator[str]:
    raw = preview.get("steps") or []
    stack = stack or (raw[0]["urn"].split("::")[0].removeprefix("urn:pulumi:") if raw else "?")
    steps = [
        step
        for one in raw
        if one["op"] in _OPERATIONS and (dig(one, "newState.custom") or dig(one, "oldState.custom"))
        if (step := Step.of(one)).kind not in _BOOKKEEPING
    ]
    errors, warnings = (_said(preview, severity) for severity in ("error", "warning"))
    counts = Counter(step.op for step in steps)
    tally = ", ".join(f"{counts[op]} to {op}" for op in _OPERATIONS if counts[op]) or "no changes"
    yield f"### Stack {code(stack)}: {'the preview failed' if errors else tally}"

    yield from _section("Errors", map(_block, errors))
    roster = next((one for one in steps if one.kind == "Roster"), None)
    yield from _section("What follows", (f"- {line}" for line in _losses(steps)))
    for heading in (PLATFORM_HEADING, NODES_HEADING):
        plans = (said.partition(heading)[2] for said in _said(preview, "info") if heading in said)
        yield from _section(heading.rstrip(":"), (_block(text, LONGEST // 3) for text in plans))
    updated = (step for step in raw if step["op"] == "update")
    drift = (line for step in updated for line in dig(step, "oldState.outputs.drift.findings", ()))
    yield from _section("Drift on the nodes", (f"- {code(line, 1000)}" for line in drift))
    yield from _section("Warnings", map(_block, warnings))
    if roster and roster.op == "update":
        yield from _section("Talos configuration", _fields(roster))
    ordered = sorted(steps, key=lambda step: (_OPERATIONS.index(step.op), step.kind, step.name))
    yield from _section("Resources", map(_resource, ordered))


def _said(preview: Document, severity: str) -> list[str]:
    told = [
        one["message"] for one in preview.get("diagnostics") or () if one["severity"] == severity
    ]
    return list(dict.fromkeys(told))


def _section(title: str, lines: Iterable[str]) -> Iterator[str]:
    for index, line in enumerate(lines):
        yield f"\n#### {title}\n\n{line}" if index == 0 else line


def _losses(steps: list[Step]) -> Iterator[str]:
    for step in steps:
        if step.op in ("replace", "delete") and step.kind in _LOSSES:
            yield "**" + _LOSSES[step.kind].format(code(step.name), f"{step.op}d") + "**"


def _fields(roster: Step) -> Iterator[str]:
    def layers(props: Document) -> dict[str, list[Document]]:
        roles = {node["name"]: node["role"] for node in json.loads(props["state"])["nodes"]}
        return {n: [props["roleFields"][role], props["nodeFields"][n]] for n, role in roles.items()}

    # The fields of release 0.1.0 were spelt in another way.
    if "state" not in roster.before:
        return
    for change, nodes in changed_fields(layers(roster.before), layers(roster.after)).items():
        before, after = ("unset" if one is None else code(one) for one in change[1:])
        yield f"- {code(change.field)}: {before} → {after}, on {join_names(nodes)}"


def _resource(step: Step) -> str:
    line = f"- {step.op.title()} {code(step.kind)} {code(step.name)}"
    if step.op not in ("update", "replace") or step.kind == "Roster":
        return line
    # Paths alone: only Pulumi knows for certain which values are secret.
    before, after = (fields([{"": side}]) for side in (step.before, step.after))
    paths = [
        code(one, 80) for one in sorted({*before, *after}) if before.get(one) != after.get(one)
    ]
    return f"{line}: {join_names(paths, most=8)}" if paths else line
