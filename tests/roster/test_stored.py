"""The roster's state as text, and the one place in the planner that may name a store."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from support import states
from talos_stack.common.errors import StackError
from talos_stack.lifecycle import stored
from talos_stack.lifecycle.packing import packed
from talos_stack.lifecycle.state import ClusterState, NodeState
from talos_stack.settings.values import Version

STATE = ClusterState(
    "a", Version.parse("v1.12.0"), Version.parse("v1.35.0"), (NodeState("n", "worker"),)
)
IN_FORMAT_2 = [saved for saved in states.released() if saved.release != "0.1.0"]


def read(text):
    return stored.state_in({"state": text, "addresses": {}, "facts": packed({})})


@pytest.mark.parametrize("saved", IN_FORMAT_2, ids=str)
def test_a_released_state_opens_whole_and_is_written_as_it_was(saved):
    (text,) = (
        resource["outputs"]["state"]
        for resource in saved.resources
        if resource["type"].endswith(":Roster")
    )
    state = read(text)
    assert stored.as_text(state) == text
    for node in state.holders("ceph"):
        assert node.store_entries["ceph"]["name"] == node.name


def test_local_volumes_keep_the_key_that_was_released():
    text = stored.as_text(replace(STATE, single_copy_stores=("localPath",)))
    assert '"keeps_local_volumes":true' in text
    assert read(text).single_copy_stores == ("localPath",)


def test_any_other_store_is_kept_too():
    node = NodeState(
        "n", "worker", store_entries={"ceph": {"name": "n"}, "other": {"pool": "fast"}}
    )
    state = replace(STATE, nodes=(node,), single_copy_stores=("localPath", "other"))
    assert read(stored.as_text(state)) == state


def test_a_newer_format_is_refused_whatever_it_holds():
    with pytest.raises(StackError, match="A newer release of talos-stack wrote this state"):
        read('{"format":99}')


def test_only_the_stores_and_the_migrations_name_a_store():
    folder = Path(stored.__file__).parent
    naming = {
        path.name
        for path in folder.rglob("*.py")
        if path.parent.name != "storage"
        and re.search(r"ceph|longhorn|local.?path", path.read_text(), re.IGNORECASE)
    }
    assert naming <= {"stored.py", "history.py"}
