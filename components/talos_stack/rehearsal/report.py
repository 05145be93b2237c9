"""What a rehearsal found, for a person and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import get_args

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from talos_stack.common.documents import Document
from talos_stack.rehearsal.audits import Verdict
from talos_stack.rehearsal.coverage import Fidelity, Part
from talos_stack.rehearsal.steps import STEPS, Event

_COLOURS = {"real": "green", "checked": "cyan", "stand-in": "yellow", "unchecked": "red"}
# The steps whose subjects are listed, up to this many, and not only counted.
_NAMED = ("address", "machine", "bootstrap", "release", "install")
_MOST_NAMED = 20


@dataclass
class Phase:
    name: str
    passed: bool = False
    seconds: float = 0
    summary: str = ""


@dataclass
class Report:
    stack: str
    description: str
    phases: list[Phase] = field(default_factory=list)
    timeline: list[Event] = field(default_factory=list)
    checks: list[Verdict] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What the nodes said as they accepted their configurations."""
    outputs: Document = field(default_factory=dict)
    error: str | None = None
    noticed: list[str] = field(default_factory=list)
    logs: str | None = None

    @property
    def passed(self) -> bool:
        return self.error is None

    def as_json(self) -> Document:
        checks = [verdict._asdict() for verdict in self.checks]
        return {"passed": self.passed, **asdict(self), "checks": checks}

    def sections(self) -> Iterator[RenderableType]:
        yield Text.assemble("\n", (f"Rehearsal of {self.stack}", "bold"), f"\n{self.description}")
        yield from _section(
            "Steps",
            [
                (_mark(phase.passed), phase.name, f"{phase.seconds:5.1f} s", phase.summary)
                for phase in self.phases
            ],
        )
        yield from _section("The order in which it came up", list(self._milestones()))
        yield from _section(
            "Checks", [(_mark(not check.problems), check.claim) for check in self.checks]
        )
        yield from _section("Talos accepts, and warns", [(line,) for line in self.warnings])
        by_fidelity = sorted(self.parts, key=lambda part: get_args(Fidelity).index(part.fidelity))
        yield from _section(
            "What was real",
            [
                (Text(part.fidelity, _COLOURS.get(part.fidelity, "dim")), part.name, part.how)
                for part in by_fidelity
            ],
        )
        yield from _section("Outputs (the addresses are the lab's)", list(self._output_rows()))
        if self.passed:
            total = sum(phase.seconds for phase in self.phases)
            yield Text.assemble(
                ("\nPassed", "bold green"), f" in {total:.0f} s. Nothing real was touched."
            )
            return
        yield Text(f"\nFailed at: {self.phases[-1].name}", "bold red")
        yield Text(self.error or "")
        yield from _section("The lab noticed", [(line,) for line in self.noticed])
        yield Text(f"\nLogs are kept in {self.logs}")

    def _milestones(self) -> Iterator[tuple[str, ...]]:
        steps = [event for event in self.timeline if event.step in STEPS]
        for step in dict.fromkeys(event.step for event in steps):
            events = [event for event in steps if event.step == step]
            subjects = list(dict.fromkeys(event.subject for event in events))
            named = ", ".join(subjects) if step in _NAMED and len(subjects) <= _MOST_NAMED else ""
            count = "" if named or len(subjects) == 1 else str(len(subjects))
            yield f"{events[0].time - steps[0].time:5.1f} s", STEPS[step], named or count

    def _output_rows(self) -> Iterator[tuple[str, str]]:
        for name in ("apiEndpoint", "addresses", "urls"):
            if isinstance(value := self.outputs.get(name), dict):
                yield from ((f"{name}.{key}", str(inner)) for key, inner in value.items())
            elif value:
                yield name, value


def _mark(passed: bool) -> Text:
    return Text("✓", "green") if passed else Text("✗", "bold red")


def _section(title: str, rows: list[tuple[str | Text, ...]]) -> Iterator[RenderableType]:
    if not rows:
        return
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    yield Text(f"\n{title}", "bold")
    yield Padding(table, (0, 0, 0, 2), expand=False)
