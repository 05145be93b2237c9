"""The generator gives what the real `talosctl` gives, and starts it seldom."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import stacks
from talos_stack.clients.talos import offline
from talos_stack.clients.talos.command import File, talosctl
from talos_stack.clients.talos.errors import CallFailed
from talos_stack.common.documents import Plain, dump, nest, talos_document
from talos_stack.render.dry_run import DryRun
from talos_stack.render.generator import Generator
from talos_stack.render.nodes import Rendering

STACK, ENDPOINT = stacks.settings(stacks.lean()), "https://192.0.2.10:6443"
DELETE = {"$patch": "delete"}


@pytest.fixture(scope="module")
def keys():
    return offline.throw_away_secrets()


@pytest.fixture(scope="module")
def base(keys):
    return Generator().base(STACK, "controlplane", ENDPOINT, keys, [])


@pytest.fixture
def calls(monkeypatch):
    """The first word of each call that the generator makes."""
    made = []

    def counted(*arguments, **options):
        made.append(arguments[0])
        return talosctl(*arguments, **options)

    monkeypatch.setattr(offline, "talosctl", counted)
    return made


def by_talosctl(base, patches):
    files = (File("--patch=@", patch) for patch in patches)
    return talosctl("machineconfig", "patch", File("", base), *files).stdout.removesuffix("\n")


def outcome(generate, *arguments):
    try:
        return generate(*arguments)
    except CallFailed:
        return "refused"


def machine(path, value):
    return nest(["machine", *path.split(".")], value)


def interface(card, address, gateway):
    routes = [{"network": "0.0.0.0/0", "gateway": gateway}]
    return machine("network.interfaces", [{**card, "addresses": [address], "routes": routes}])


def link(address, gateway):
    fields = {"addresses": [{"address": address}], "routes": [{"gateway": gateway}]}
    return talos_document("LinkConfig", name="eth0", **fields)


USUAL = ["a", "w-1.example.net", "/dev/sda", "42", "010", "S4EV", "1G", "hcloud://7", 'f(a) == "b"']
ODD = ["", "off", "null", "1e3", "0x1F", "1.10", "1:30", "2026-01-01", "a: b", "a #b", "é", "a\nb"]
ODD += [Plain(text) for text in ("7", "on", "1_000", "rack-1")]
GATEWAYS = ["192.0.2.1", "192.0.2.2", "fe80::1", "2001:db8::"]
PREFIXES = ["192.0.2.11/24", "192.0.2.12/24", "2001:db8::11/64"]
# Most nodes have usual values, so that they do share a template.
TEXT = st.sampled_from(USUAL * 12 + ODD)
GATEWAY = st.sampled_from(GATEWAYS * 8 + ["FE80::1", "2001:db8:0::1", "::ffff:c000:201", "none"])
PREFIX = st.sampled_from(PREFIXES * 10 + ["2001:DB8::12/64", "192.0.2.11"])
BY_DRIVER = {"deviceSelector": {"driver": "virtio_net"}}


def patch(make, *values):
    return st.tuples(*values).map(lambda drawn: make(*drawn))


# Each gives one patch, in which nodes may differ.
FORMS = [
    patch(lambda name: talos_document("HostnameConfig", auto="off", hostname=name), TEXT),
    patch(lambda name: machine("network.hostname", name), TEXT),
    patch(lambda *names: machine("certSANs", list(names)), TEXT, TEXT),
    patch(lambda rack: machine("nodeLabels", {"rack": rack, "é": "é"}), TEXT),
    patch(lambda rack: machine("nodeAnnotations", {"example.net/rack": rack}), TEXT),
    patch(lambda disk: machine("install.disk", disk), TEXT),
    patch(lambda serial: machine("install.diskSelector.serial", serial), TEXT),
    patch(lambda identity: machine("kubelet.extraConfig.providerID", identity), TEXT),
    patch(lambda test: talos_document("LinkAliasConfig", name="a", selector={"match": test}), TEXT),
    patch(
        lambda test: talos_document(
            "UserVolumeConfig", name="a", provisioning={"diskSelector": {"match": test}}
        ),
        TEXT,
    ),
    patch(link, PREFIX, GATEWAY),
    *(
        patch(interface, st.just(card), PREFIX, GATEWAY)
        for card in ({"interface": "bond0"}, {"interface": "eth1"}, BY_DRIVER)
    ),
    *map(
        st.just,
        [
            machine("install.disk", ""),
            machine("install", DELETE),
            machine("sysctls", {"vm.swappiness": Plain("010")}),
            machine("files", [{"path": "/var/a", "permissions": Plain("0o644"), "content": "a\n"}]),
            talos_document("HostnameConfig", **DELETE),
        ],
    ),
]


@st.composite
def like_nodes(draw):
    forms = draw(st.lists(st.sampled_from(FORMS), min_size=3, max_size=8))
    return [[dump(draw(form)) for form in forms] for _ in range(2)]


@pytest.mark.parametrize("examples", [25, pytest.param(300, marks=pytest.mark.long)])
def test_our_merge_gives_the_very_text_that_talosctl_gives(base, calls, examples):
    merged_by_us = []

    @given(like_nodes())
    @settings(max_examples=examples)
    def holds(nodes):
        generator, (first, second) = Generator(), nodes
        outcome(generator.configuration, base, first)
        calls.clear()
        ours = outcome(generator.configuration, base, second)
        merged_by_us.append(not calls and first != second)
        assert ours == outcome(by_talosctl, base, second)

    holds()
    assert sum(merged_by_us) >= examples / 8


def test_each_value_that_we_write_is_spelt_as_talosctl_spells_it(base, calls):
    def labels(values):
        return [dump(machine("nodeLabels", {f"l{n}": text for n, text in enumerate(values)}))]

    generator, values = Generator(), [*USUAL, *GATEWAYS[:3], *PREFIXES, "(a || b) && c " * 20 + "d"]
    generator.configuration(base, labels("x" * len(values)))
    assert generator.configuration(base, labels(values)) == by_talosctl(base, labels(values))
    assert calls == ["machineconfig"]


@pytest.mark.parametrize(
    "patches",
    [
        lambda own: [machine("install.disk", own), machine("install.disk", "")],
        lambda own: [interface(BY_DRIVER, "a", "b"), interface(BY_DRIVER, "a", own)],
        lambda own: [
            machine("network.interfaces", [{"interface": "a", "routes": [{"gateway": own}]}]),
            machine("network.interfaces", [{"interface": "b"}]),
            machine("network.interfaces", [{"interface": "b", **DELETE}]),
        ],
    ],
    ids=["a value that Talos ignores", "items that only Talos merges", "an item's deletion"],
)
def test_a_node_goes_to_talosctl_where_our_merge_cannot_be_trusted(base, calls, patches):
    generator = Generator()
    for own in ("first", "second", "second"):
        texts = list(map(dump, patches(own)))
        assert generator.configuration(base, texts) == by_talosctl(base, texts)
    assert calls == ["machineconfig"] * 2


def own_workers(count):
    def worker(number):
        card = {"mac": f"02:00:00:00:00:{number:02x}"}
        own = {"interface": card, "labels": {"rack": f"r{number}"}}
        return {"name": f"w{number}", "address": f"192.0.2.{20 + number}", **own}

    return stacks.homelab({"pools.workers.nodes": list(map(worker, range(count)))})


@pytest.mark.parametrize(
    "sections",
    [
        own_workers(30),
        stacks.hetzner({"pools.workers": {"role": "worker", "plan": "cax21", "count": 30}}),
        stacks.equinix({"pools.workers": {"role": "worker", "plan": "c3.small.x86", "count": 30}}),
    ],
    ids=["own machines", "hetzner", "equinix"],
)
def test_the_workers_of_a_pool_share_one_call(sections, keys, calls):
    rendering = Rendering(stacks.settings(sections))
    dry_run = DryRun(rendering, keys=keys)
    workers = [node for node in rendering.nodes.values() if node.role.name == "worker"]
    assert len(set(map(dry_run.configuration, workers))) == 30
    assert calls == ["gen", "gen", "machineconfig"]


def test_what_was_saved_needs_no_talosctl_until_a_source_changes(keys, calls):
    def generate(generator, endpoint=ENDPOINT):
        base = generator.base(STACK, "worker", endpoint, keys, [])
        return base, generator.saved_configuration(base, ["debug: true"])

    first = Generator()
    texts = generate(first)
    calls.clear()
    assert generate(Generator(first.to_save(texts))) == texts
    assert calls == []
    assert "192.0.2.99" in generate(Generator(first.to_save(texts)), "https://192.0.2.99:6443")[1]


def test_a_base_that_another_talos_has_spelt_is_kept_unless_it_means_something_else(keys, base):
    def generate(sent):
        generator = Generator(sent={"controlplane": sent})
        return generator.base(STACK, "controlplane", ENDPOINT, keys, [])

    respelt = base.replace("    network: {}\n", "").replace("debug: false", "debug: False")
    assert generate(respelt) == respelt != base
    assert generate(base.replace("debug: false", "debug: true")) == base
