"""The roster compares its compressed props by what they hold."""

import json
import zlib
from base64 import b64encode

import pytest

from talos_stack.lifecycle.packing import packed
from talos_stack.runtime.roster import RosterProvider

PATCHES = {f"w{number}": [f"hostname: w{number}\n"] for number in range(50)}
BY_ANOTHER_ZLIB = "zlib:" + b64encode(zlib.compress(json.dumps(PATCHES).encode(), 0)).decode()
UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"


def differs(old, new):
    return RosterProvider().diff("test", {"patches": old}, {"patches": new}).changes


@pytest.mark.parametrize("old", [PATCHES, BY_ANOTHER_ZLIB], ids=["release 0.2.0", "another zlib"])
def test_the_same_patches_in_another_form_are_no_change(old):
    assert old != packed(PATCHES)
    assert not differs(old, packed(PATCHES))


@pytest.mark.parametrize("new", [packed(PATCHES | {"w7": []}), UNKNOWN], ids=["edited", "unknown"])
def test_other_patches_are_a_change(new):
    assert differs(packed(PATCHES), new)
