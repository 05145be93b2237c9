"""The result of each check, and how it is printed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from talos_stack.cli.tables import print_table

Outcome = Literal["passed", "failed", "skipped"]
NEEDS_PODS = "It needs real pods, and the nodes of a rehearsal run none."


@dataclass(frozen=True)
class Result:
    part: str
    """`cluster`, or the key of the add-on that brought the check."""
    name: str
    outcome: Outcome
    message: str
    seconds: float = 0


def is_passed(results: Sequence[Result]) -> bool:
    return all(result.outcome != "failed" for result in results)


def print_results(results: Sequence[Result]) -> None:
    marks = {"passed": "ok", "failed": "FAILED", "skipped": "skipped"}
    print_table((marks[row.outcome], row.part, row.name, row.message) for row in results)
    counts = Counter(result.outcome for result in results)
    print(f"\n{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped.")
    if need_pods := sum(result.message == NEEDS_PODS for result in results):
        print(f"This is a rehearsal: {need_pods} checks need real pods, and were not run.")
