"""Each node's image."""

import pytest

from support.graph import Graph
from support.stacks import homelab, settings
from talos_stack.settings.schematics import schematic_id

ID = "0c2f6ca92c4bb5f7b79de5849bd2e96e026df55e4c18939df217e4f7d092a7c6"
UNSORTED = [f"siderolabs/{name}" for name in ("iscsi-tools", "mdadm", "zfs", "gvisor")]
WHOLE = {"customization": {"systemExtensions": {"officialExtensions": UNSORTED}}}


def image_of(name, changes):
    stack = settings(homelab(changes))
    return stack.image_of(next(node for node in stack.nodes if node.name == name))


def test_extensions_and_arguments_add_up_from_cluster_to_node():
    changes = {
        "cluster.extensions": "zfs",
        "pools.workers.image": {"extensions": "siderolabs/i915", "kernelArgs": "a=1"},
        "pools.workers.nodes.0.image": {"extensions": "mei", "kernelArgs": "b=2"},
    }
    assert image_of("cp1", changes).extensions == ["zfs"]
    assert image_of("w2", changes).extensions == ["i915", "zfs"]
    own = image_of("w1", changes)
    assert own.extensions == ["i915", "mei", "zfs"]
    assert own.schematic["customization"]["extraKernelArgs"] == ["a=1", "b=2"]


@pytest.mark.parametrize(
    ("image", "installer"),
    [
        ({"schematic": ID}, f"factory.talos.dev/installer/{ID}:v1.13.9"),
        ({"schematic": WHOLE}, f"factory.talos.dev/installer/{ID}:v1.13.9"),
        (
            {"schematic": ID, "secureBoot": True, "platform": "nocloud"},
            f"factory.talos.dev/nocloud-installer-secureboot/{ID}:v1.13.9",
        ),
        ({"installer": "example.com:5000/own"}, "example.com:5000/own:v1.13.9"),
        ({"installer": "example.com/own:v1.13.9-zfs"}, "example.com/own:v1.13.9-zfs"),
    ],
)
def test_a_schematic_or_an_installer_is_taken_as_it_is(image, installer):
    changes = {"cluster.extensions": "i915", "pools.workers.image": image}
    assert image_of("w1", changes).installer == installer


def test_the_order_of_a_schematics_keys_does_not_change_its_id():
    overlay = {"name": "rpi_generic", "image": "siderolabs/sbc-raspberrypi"}
    published = "ee21ef4a5ef808a9b7484cc0dda0f25075021691c8c09a276591eedb638ea1f9"
    assert schematic_id({"customization": {"extraKernelArgs": []}, "overlay": overlay}) == published


def test_each_schematic_is_registered_once_and_before_its_nodes():
    changes = {
        "pools.workers.image.extensions": "i915",
        "pools.workers.nodes.1.image.schematic": ID,
    }
    graph = Graph(homelab(changes))
    plain, own = sorted(
        graph.of_kind("Schematic"), key=lambda schematic: "i915" in str(schematic.inputs)
    )
    assert {own.label, plain.label} <= graph.before("Roster roster")
