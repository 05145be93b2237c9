"""`talos-stack summary` and `graph`."""

import json

import pytest
from markdown_it import MarkdownIt

from support.graph import Graph
from support.labs import cli
from support.stacks import settings, sharing_io
from talos_stack.cli.reports import graph
from talos_stack.cli.reports.summary import summarise

HOSTILE = "`` @team <img src=x> [a](http://b) *c* |\n\n# d ```"


def step(op, kind, name, before=None, after=None):
    states = {"oldState": before, "newState": after}
    return {
        "op": op,
        "urn": f"urn:pulumi:prod::talos-stack::parent$any:index/any:{kind}::{name}",
        **{side: {"custom": True, "inputs": inputs or {}} for side, inputs in states.items()},
    }


def test_a_lost_address_is_said_first_and_values_are_not_shown():
    values = [{"values": {"auth": {"pin": pin}, "same": 1}} for pin in ("1234", "5678")]
    steps = [step("update", "Release", "web", *values), step("replace", "ReservedIpBlock", "api")]
    assert summarise({"steps": steps}) == (
        "### Stack `prod`: 1 to replace, 1 to update\n\n#### What follows\n\n"
        "- **The address `api` would be replaced, and is then lost for good.**\n\n#### "
        "Resources\n\n"
        "- Replace `ReservedIpBlock` `api`\n- Update `Release` `web`: `values.auth.pin`\n"
    )


def test_users_text_stays_text():
    preview = {
        "steps": [step("update", "Release", HOSTILE, {}, {HOSTILE: 1})],
        "diagnostics": [{"severity": "error", "message": HOSTILE}],
    }
    blocks = MarkdownIt().parse(summarise(preview))
    inline = [child for block in blocks for child in block.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert not any("@" in child.content for child in inline if child.type == "text")
    assert [block.content for block in blocks if block.type == "fence"] == [f"{HOSTILE}\n"]


def test_a_huge_preview_fits_a_comment():
    steps = [step("create", "Device", f"nöde-{number}") for number in range(5000)]
    text = summarise({"steps": [*steps, step("delete", "Device", "old")]})
    assert len(text.encode()) < 65_536
    assert "The machine `old` would be deleted" in text
    assert text.endswith("more lines are in the job's log.\n")


@pytest.mark.parametrize("given", ["", "[]", "{}", "Previewing update"])
def test_what_is_no_preview_is_refused(given):
    done = cli("summary", input=given)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "There is no output of `pulumi preview --json` to summarise.\n"


def test_a_saved_preview_is_read_from_its_file(tmp_path):
    (tmp_path / "preview.json").write_text(json.dumps({"steps": [step("same", "Device", "a")]}))
    assert cli("summary", tmp_path / "preview.json").stdout == "### Stack `prod`: no changes\n"


def test_the_graph_draws_the_order_that_the_engine_is_given():
    stack, real = settings(sharing_io()), Graph(sharing_io())
    drawn = graph.order(stack)
    assert sorted(drawn["authentik"]) == ["cloudNativePg", "longhorn"]
    for key in stack.platform:
        waits_for = real.before_component(key)
        assert {
            f"Addon {dependency}" for dependency in drawn[key] if dependency in stack.platform
        } <= waits_for
    lines = cli("graph", "-s", "sharing-io").stdout.splitlines()
    assert lines[0] == "flowchart TD"
    assert sum("-->" in line for line in lines) == sum(map(len, drawn.values()))
