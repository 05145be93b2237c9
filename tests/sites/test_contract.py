"""What every site owes the rest of the program."""

import re

import pytest

from support.graph import Graph
from support.stacks import GONE, ROOT, edited, equinix, hetzner, homelab, settings
from talos_stack.registry import SITES
from talos_stack.rehearsal.sites.base import SiteStandIn, stand_in_for

EXAMPLES = {"equinix-metal": equinix(), "hetzner": hetzner(), "own-machines": homelab()}


@pytest.fixture(scope="module", params=SITES)
def sections(request):
    return EXAMPLES[request.param]


@pytest.fixture(scope="module")
def graph(sections):
    return Graph(sections)


def test_each_node_is_configured_once_and_before_the_roster(sections, graph):
    names = [node.name for node in settings(sections).nodes]
    assert sorted(one.name for one in graph.of_kind("ConfigurationApply")) == sorted(names)
    assert {f"ConfigurationApply {name}" for name in names} <= graph.before("Roster roster")
    addresses = graph["Roster roster"].inputs["addresses"].values()
    assert len(set(addresses)) == len(names)


def test_control_planes_alone_hold_the_api_address(sections, graph):
    generated = next(args for token, args in graph.calls if token.startswith("talos:machine"))
    address = re.fullmatch(r"https://(.+):6443", generated["clusterEndpoint"])[1]
    for node in settings(sections).nodes:
        patches = "".join(graph[f"ConfigurationApply {node.name}"].inputs["configPatches"])
        assert (f'"{address}"' in patches) == node.is_control_plane


def test_machines_come_up_side_by_side(sections, graph):
    first, second = (f"ConfigurationApply {one.name}" for one in settings(sections).nodes[:2])
    assert first not in graph.before(second)
    assert second not in graph.before(first)


def test_a_node_takes_at_most_six_resources_and_its_removal_changes_no_other(sections, graph):
    fewer = Graph(edited(sections, {"pools.control.nodes.0": GONE}))
    assert graph.count - fewer.count <= 6
    changed = {
        one.kind for label, one in fewer.resources.items() if one.inputs != graph[label].inputs
    }
    assert changed <= {"Intent", "Roster", "Kubeconfig", "HetznerPreflight", "Release"}


def test_destroy_is_refused_before_anything_goes(graph):
    guard = "Safeguard deletion-protection"
    assert set(graph.resources) - graph.before(guard) == {guard}


def test_it_has_a_stand_in(sections):
    assert issubclass(stand_in_for(settings(sections).site), SiteStandIn)


def test_nothing_else_asks_which_site_it_is():
    package = ROOT / "components/talos_stack"
    asking = re.compile(r"(Equinix|Hetzner|OwnMachines)Settings|site\.provider (==|!=|in)")
    outside = (
        file for file in package.rglob("*.py") if not {"sites", "registry.py"} & {*file.parts}
    )
    assert [file.name for file in outside if asking.search(file.read_text())] == []
