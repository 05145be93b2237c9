"""Every wait is for a condition, and has a deadline."""

import ast

import pytest

from support.stacks import ROOT
from talos_stack.common import waiting
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet, wait_for


def test_a_wait_ends_with_its_condition():
    answers = iter([NotYet("no"), NotYet("no"), "yes"])

    def condition():
        if isinstance(answer := next(answers), NotYet):
            raise answer
        return answer

    assert wait_for("an answer", condition, 60) == "yes"


def test_a_wait_that_runs_out_names_its_cause():
    def never():
        raise NotYet("cp2 is down")

    with pytest.raises(StackError, match="Waited 0 s for etcd: cp2 is down"):
        wait_for("etcd", never, 0)


def test_a_stuck_wait_explains_itself_in_its_progress_and_its_error(monkeypatch, capsys):
    def never():
        raise NotYet("refused")

    monkeypatch.setattr(waiting, "_REPORT_EVERY", 0.01)
    with pytest.raises(StackError, match="for the API: refused, since its pod has exited"):
        wait_for("the API", never, 1, lambda reason: f"{reason}, since its pod has exited")
    assert "s: refused, since its pod has exited" in capsys.readouterr().err


def test_the_program_never_sleeps():
    def sleeps(file):
        calls = (
            node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call)
        )
        return any(ast.unparse(call.func).rpartition(".")[2] == "sleep" for call in calls)

    assert [file.name for file in (ROOT / "components").rglob("*.py") if sleeps(file)] == []
