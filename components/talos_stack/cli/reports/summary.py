"""A preview, as Markdown for a pull request."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from talos_stack.clients.pulumi_cli import without_colour_tags
from talos_stack.common.documents import Document, dig
from talos_stack.lifecycle.forecast import HEADING as NODES_HEADING
from talos_stack.lifecycle.notes import UNASKED
from talos_stack.lifecycle.platform.plan import HEADING as PLATFORM_HEADING
from talos_stack.lifecycle.stack_plan import COST
from talos_stack.render.fields import changed_fields, fields
from talos_stack.settings.problems import join_names

# A GitHub comment holds at most 65,536 characters.
LONGEST = 60_000
# The summary lists operations in this order.
_OPERATIONS = ("replace", "delete", "create", "update", "import")
# These resources only keep the stack's own records, and represent nothing outside it.
_BOOKKEEPING = ("Intent", "DataGuard", "Safeguard", "ServedKinds", "Adoption")
_ADDRESSES = ("ReservedIpBlock", "FloatingIp", "LoadBalancer")
_LOSSES = {
    **dict.fromkeys(_ADDRESSES, "The address {} would be {}, and is then lost for good."),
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
    """Wraps text in a code span, where no markup, link or mention takes effect."""
    line = " ".join(str(text).replace(_UNKNOWN, "(known after up)").split())[:longest]
    fence = "`" * (_most_backticks(line) + 1)
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def _block(text: str, longest: int = 4000) -> str:
    text = without_colour_tags(text).strip()[:longest]
    fence = "`" * max(3, _most_backticks(text) + 1)
    return f"{fence}text\n{text}\n{fence}"


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def summarise(preview: Document, stack: str | None = None) -> str:
    """The most important sections come first, so that the size limit cuts off only detail."""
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
        for raw_step in raw
        if raw_step["op"] in _OPERATIONS
        and (dig(raw_step, "newState.custom") or dig(raw_step, "oldState.custom"))
        if (step := Step.of(raw_step)).kind not in _BOOKKEEPING
    ]
    errors, warnings = (_diagnostics(preview, severity) for severity in ("error", "warning"))
    counts = Counter(step.op for step in steps)
    tally = ", ".join(f"{counts[op]} to {op}" for op in _OPERATIONS if counts[op]) or "no changes"
    yield f"### Stack {code(stack)}: {'the preview failed' if errors else tally}"

    infos = _diagnostics(preview, "info")
    updated = (step for step in raw if step["op"] == "update")
    drift = [line for step in updated for line in dig(step, "oldState.outputs.drift.findings", ())]
    if cause := next(_causes_of_silence([*infos, *errors, *drift]), None):
        yield f"\n> [!WARNING]\n> **This preview could not ask the nodes.** {code(cause, 600)}"
    for cost in (info.partition(COST)[2] for info in infos if COST in info):
        yield f"\n**Cost:** {code(without_colour_tags(cost))}"
    yield from _section("Errors", map(_block, errors))
    roster = next((step for step in steps if step.kind == "Roster"), None)
    yield from _section("What follows", (f"- {line}" for line in _losses(steps)))
    for heading in (PLATFORM_HEADING, NODES_HEADING):
        plans = (message.partition(heading)[2] for message in infos if heading in message)
        yield from _section(heading.rstrip(":"), (_block(text, LONGEST // 3) for text in plans))
    yield from _section("Drift on the nodes", (f"- {code(line, 1000)}" for line in drift))
    yield from _section("Warnings", map(_block, warnings))
    if roster and roster.op == "update":
        yield from _section("Talos configuration", _fields(roster))
    ordered = sorted(steps, key=lambda step: (_OPERATIONS.index(step.op), step.kind, step.name))
    yield from _section("Resources", map(_resource, ordered))


def _causes_of_silence(messages: Iterable[str]) -> Iterator[str]:
    for message in map(without_colour_tags, messages):
        if UNASKED in message:
            yield message.partition(UNASKED)[2].partition("\n")[0]


def _diagnostics(preview: Document, severity: str) -> list[str]:
    messages = [
        diagnostic["message"]
        for diagnostic in preview.get("diagnostics") or ()
        if diagnostic["severity"] == severity
    ]
    return list(dict.fromkeys(messages))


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
        return {
            name: [props["roleFields"][role], props["nodeFields"][name]]
            for name, role in roles.items()
        }

    # Release 0.1.0 stored the fields in another format.
    if "state" not in roster.before:
        return
    for change, nodes in changed_fields(layers(roster.before), layers(roster.after)).items():
        before, after = ("unset" if value is None else code(value) for value in change[1:])
        yield f"- {code(change.field)}: {before} → {after}, on {join_names(nodes)}"


def _resource(step: Step) -> str:
    line = f"- {step.op.title()} {code(step.kind)} {code(step.name)}"
    if step.op not in ("update", "replace") or step.kind == "Roster":
        return line
    # Show only the paths, since only Pulumi knows for certain which values are secret.
    before, after = (fields([{"": side}]) for side in (step.before, step.after))
    paths = [
        code(path, 80) for path in sorted({*before, *after}) if before.get(path) != after.get(path)
    ]
    return f"{line}: {join_names(paths, most=8)}" if paths else line
