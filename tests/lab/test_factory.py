"""The lab's Image Factory. Each ID here is the one that talhelper computed."""

import pytest

from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Image
from talos_stack.rehearsal.talos.factory import schematic_id

OPTIONS = {
    "configTxtAppend": "a=1\nb=2\n",
    "z": 1,
    "a10": True,
    "a9": {"x": ["1", "b", {"k": "v", "l": ["m"]}]},
}
BOARD = {"name": "rpi_generic", "image": "siderolabs/sbc-raspberrypi", "options": OPTIONS}
BOOT = {
    "secureboot": {"includeWellKnownCertificates": True},
    "bootloader": "sd-boot",
    "meta": [
        {"key": 12, "value": '{"a": 1}'},
        {"key": 10, "value": "a:\n  - b\nc: 1"},
        {"key": 0, "value": ""},
    ],
}
QUOTED = ["-selinux", "on", "1.10", "12:30", "a: b", "*x", "it's", "<<"]
ID = "a" * 64


@pytest.mark.parametrize(
    ("schematic", "start"),
    [
        ({}, "376567988ad37013"),
        ({"overlay": BOARD}, "330469f753aa8cde"),
        ({"customization": BOOT}, "0d7d7f49f7929b24"),
        ({"customization": {"extraKernelArgs": QUOTED}}, "eb1bc008d80d53c2"),
    ],
)
def test_an_id_is_the_factorys(schematic, start):
    assert schematic_id(schematic).startswith(start)


def test_an_unknown_field_is_refused():
    with pytest.raises(Refusal, match="field extensions not found"):
        schematic_id({"customization": {"extensions": ["i915"]}})


@pytest.mark.parametrize(
    ("installer", "image"),
    [
        (f"factory.talos.dev/installer/{ID}:v1.13.9", Image("v1.13.9", ID)),
        (f"factory.talos.dev/metal-installer-secureboot/{ID}:v1.13.9", Image("v1.13.9", ID, True)),
        ("r.example:5000/own:v1.13.9-1", Image("v1.13.9", repository="r.example:5000/own")),
        (f"r.example/own@sha256:{ID}", Image("v1.12.6", repository="r.example/own")),
    ],
)
def test_an_installer_says_what_it_installs(installer, image):
    assert Image.of_installer(installer, running="v1.12.6") == image
