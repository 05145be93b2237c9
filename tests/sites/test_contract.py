"""What every site owes the rest of the program."""

import re

import pytest

from support.graph import Graph
from support.stacks import GONE, ROOT, edited, equinix, hetzner, homelab, program_site, settings
from talos_stack.rehearsal.sites.base import SiteStandIn, stand_in_for
from talos_stack.settings.registry import SITES

EXAMPLES = {
    "equinix-metal": equinix(),
    "hetzner": hetzner(),
    "own-machines": homelab(),
    "program": program_site({"cluster.cni": GONE}),
}


@pytest.fixture(scope="module", params=SITES)
def sections(request):
    return EXAMPLES[request.param]


@pytest.fixture(scope="module")
def graph(sections):
    return Graph(sections)


def test_each_node_is_configured_by_the_roster_alone(sections, graph):
    names = [node.name for node in settings(sections).nodes]
    assert graph.of_kind("ConfigurationApply") == []
    assert sorted(graph["Roster roster"].inputs["patches"]) == sorted(names)
    addresses = graph["Roster roster"].inputs["addresses"].values()
    assert len(set(addresses)) == len(names)


def test_control_planes_alone_hold_the_api_address(sections, graph):
    endpoint = graph.base()["cluster"]["controlPlane"]["endpoint"]
    address = re.fullmatch(r"https://(.+):6443", endpoint)[1]
    for node in settings(sections).nodes:
        patches = "".join(graph["Roster roster"].inputs["patches"][node.name])
        assert (f'"{address}"' in patches) == node.is_control_plane


def test_machines_come_up_side_by_side(sections, graph):
    first, second = (
        {label for label in graph.resources if node.name in re.split(r"[ /]", label)}
        for node in settings(sections).nodes[:2]
    )
    assert first and second
    assert all(first.isdisjoint(graph.before(label)) for label in second)
    assert all(second.isdisjoint(graph.before(label)) for label in first)


def test_a_node_takes_at_most_six_resources_and_its_removal_changes_no_other(sections, graph):
    fewer = Graph(edited(sections, {"pools.control.nodes.0": GONE}))
    assert graph.count - fewer.count <= 6
    changed = {
        resource.kind
        for label, resource in fewer.resources.items()
        if resource.inputs != graph[label].inputs
    }
    # The safeguard lists the user's own machines, for `destroy` to reach.
    assert changed <= {"Intent", "Roster", "Kubeconfig", "HetznerPreflight", "Release", "Safeguard"}


def test_destroy_is_refused_before_anything_goes(graph):
    guard = "Safeguard deletion-protection"
    assert set(graph.resources) - graph.before(guard) == {guard}


def test_it_has_a_stand_in(sections):
    assert issubclass(stand_in_for(settings(sections).site), SiteStandIn)


def test_nothing_else_asks_which_site_it_is():
    package = ROOT / "components/talos_stack"
    asking = re.compile(r"(Equinix|Hetzner|OwnMachines|Program)Settings|site\.provider (==|!=|in)")
    outside = (
        file for file in package.rglob("*.py") if not {"sites", "registry.py"} & {*file.parts}
    )
    assert [file.name for file in outside if asking.search(file.read_text())] == []
