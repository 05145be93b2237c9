"""A blank machine is held to its configuration before it is sent one."""

from dataclasses import replace

import pytest

from support.plans import state_of
from support.stacks import GONE, edited, single_node
from talos_stack.clients.talos.inventory import Card, Disk, Inventory
from talos_stack.lifecycle.hardware import mismatches

CARD = "pools.control.interface"
ENO1 = Card("eno1", "02:00:00:00:00:01", "igb", "0000:01:00.0", True, ())
ENO2 = replace(ENO1, name="eno2", mac="02:00:00:00:00:02")
SDA = Disk("/dev/sda", 500 * 10**9, "Evo", "S1", "", "ssd", "", "sata", symlinks=("/dev/x",))
MACHINE = Inventory("v1.13.9", None, (ENO1,), (SDA,), (), None, False)


def found(edit, **machine):
    sections = single_node({CARD: {"name": "eno1"}, "pools.control.disks.install": "/dev/sda"})
    state = state_of(edited(sections, edit))
    return list(mismatches(state.nodes[0], replace(MACHINE, **machine), state))


@pytest.mark.parametrize(
    "edit",
    [
        {},
        {CARD: GONE},
        {"pools.control.disks.install": "/dev/x"},
        {"pools.control.disks.install": {"size": ">= 400GB", "model": "E*"}},
    ],
)
def test_a_machine_that_fits_passes(edit):
    assert found(edit) == []


@pytest.mark.parametrize(
    ("edit", "machine", "message"),
    [
        ({CARD: {"name": "eth0"}}, {}, "has no card with the name eth0. It has: eno1 (02:"),
        ({CARD: GONE}, {"cards": (ENO1, ENO2)}, "has 2 network cards: eno1"),
        ({"pools.control.disks.install": "/dev/vda"}, {}, "It has: /dev/sda (500 GB Evo). Fix:"),
        ({}, {"version": "v1.11.5"}, "runs Talos v1.11.5, which is too old"),
        ({}, {"system_disk": "/dev/sdb"}, "has Talos installed on /dev/sdb, and would stay there"),
        ({}, {"version": "v1.14.0", "system_disk": "/dev/sda"}, "v1.13.9 is a downgrade away"),
    ],
)
def test_a_mismatch_names_what_the_machine_has(edit, machine, message):
    (problem,) = found(edit, **machine)
    assert problem.startswith("cp1 at 192.0.2.11 ")
    assert message in problem
