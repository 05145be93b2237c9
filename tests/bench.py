"""`make bench`: speed as ratios measured in one run, with peak memory."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

import yaml

from support import disasters
from support.labs import DrivenLab, cli
from support.measuring import in_turns, peak_memory, seconds
from support.plans import healthy, state_of
from support.real_nodes import platform, sandbox
from support.real_nodes.lab import NO_ADDRESSES, RealNodesLab, three_nodes
from support.stacks import (
    DAY_ONE,
    GONE,
    PODINFO,
    ROOT,
    UPSTREAM_IF_THERE,
    edited,
    hetzner,
    homelab,
    lean,
    project,
    sharing_io,
)
from talos_stack.lifecycle.plan import plan as make_plan
from talos_stack.lifecycle.state import Record
from talos_stack.rehearsal import tools
from talos_stack.render.differences import Difference

# Seconds, in about the proportions of real hardware.
DELAYS = {
    "schematic": 0.5,
    "address": 1,
    "machine": 70,
    "bgp-session": 1,
    "bgp-neighbors": 2,
    "dns-zone": 0.2,
    "dns-record": 0.2,
    "configure": 1,
    "install": 28,
    "bootstrap": 0.5,
    "api": 10,
    "release": 9,
    "crds": 2,
}
# What no order could overlap: a node, Cilium, and then Ceph's three charts.
CHAIN = [
    *("schematic", "machine", "bgp-session", "bgp-neighbors", "configure", "install"),
    *("bootstrap", "api", "release", "release", "release", "release"),
]
# An upgrade and its reboot together take as long as an installation.
UPGRADE_DELAYS = {"pull": 5, "upgrade": 10, "reboot": 18}
RESIZE_DELAYS = {"shut-down": 10, "resize": 15, "reboot": 18}
ROUNDS = 5
# For a run that is not measured. The lab has no machine to lose track of.
UNSAVED = {"PULUMI_EXPERIMENTAL": "true", "PULUMI_SKIP_CHECKPOINTS": "true"}


def with_nodes(count):
    workers = {"role": "worker", "plan": "c3.small.x86", "count": count - 3}
    return sharing_io({"pools.workers": workers} if count > 3 else {})


def with_own_machines(count):
    workers = [{"name": f"w{n}", "address": f"192.0.2.{20 + n}"} for n in range(count - 3)]
    sections = homelab({"pools.workers.nodes": workers})
    if not workers:
        del sections["pools"]["workers"]
    return sections


@contextmanager
def lab_of(sections):
    """With none of the lab's savings, so that Pulumi does all that it does for a user."""
    as_usual = {"PIP_LIST": "", "GOGC": "100", "GOMEMLIMIT": "off"}
    options = {"thrifty": False, "node_timeout": 900, "environment": as_usual}
    with (
        tempfile.TemporaryDirectory() as folder,
        DrivenLab(Path(folder), sections, **options) as lab,
    ):
        yield lab


def first_up(lab, parallel):
    for step, delay in DELAYS.items():
        lab.steps.slow(step, delay)
    took = seconds(lambda: lab.pulumi("up", "--yes", "--skip-preview", f"--parallel={parallel}"))
    for step in DELAYS:
        lab.steps.slow(step, 0)
    return took


def no_change(lab, *flags):
    return partial(lab.pulumi, "preview", "--expect-no-changes", *flags)


def state_size(lab):
    return len(lab.pulumi("stack", "export")) / 1e3


def up():
    def measured(count):
        with lab_of(with_nodes(count)) as lab, peak_memory() as peak:
            # As many as the run itself asks for.
            took = first_up(lab, max(64, count + 32))
            return took, peak(), state_size(lab)

    chain, (three, _, state) = sum(DELAYS[step] for step in CHAIN), measured(3)
    yield "First `up`, against its longest chain of delays", three, chain, "s", 1.15
    many, memory, large_state = measured(300)
    yield "The same with 300 nodes, against 3", many, three, "s", 2.5
    yield "Peak memory of that run, against its budget", memory, 3, "GB", 1
    each = (large_state - state) / 297
    yield "State for each worker on Equinix, against its budget", each, 20, "kB", 1


def restore():
    with lab_of(with_nodes(3)) as lab:
        first = first_up(lab, 64)
        disasters.back_up(lab)
        disasters.lose(lab)
        for step, delay in DELAYS.items():
            lab.steps.slow(step, delay)
        took = seconds(partial(disasters.restore, lab))
    yield "A restore from total loss, against that first `up`", took, first, "s", 1.3


def preview():
    with lab_of(with_nodes(3)) as lab:
        lab.up(None, "--skip-preview")
        folder = lab.workspace.folder("empty")
        shutil.copy(lab.project.folder / "Pulumi.yaml", folder)
        (folder / "__main__.py").write_text("import pulumi\n")
        there = "--cwd", str(folder)
        lab.pulumi("stack", "init", "empty", *there)
        lab.pulumi("up", "--yes", *there)
        ours, empty = in_turns(no_change(lab), no_change(lab, *there), rounds=3 * ROUNDS)
        yield "No-change preview, against an empty program", ours, empty, "s", 2.5

        dialled = []
        lab.proxy.routers.insert(0, lambda _, port: dialled.append(port))
        no_change(lab)()
        # The Kubernetes provider sees whether the API answers, whatever the program does.
        asked = sum(port in (6443, 50000) for port in dialled)
        yield "Its connections to the cluster, against the provider's own", asked, 1, "", 1


def large_preview():
    with lab_of(with_nodes(3)) as lab, lab_of(with_nodes(300)) as large:
        for each in (lab, large):
            each.succeeds("up", "--skip-preview", "--parallel=332", env=each.environment | UNSAVED)
        many, few = in_turns(no_change(large), no_change(lab), rounds=ROUNDS)
    yield "No-change preview with 300 nodes, against 3", many, few, "s", 4


def drift():
    def checking(lab):
        def check():
            code, output = lab.told("summary", "--drift")
            assert code == 0, output

        return check

    releases = {f"app{n}": PODINFO | {"namespace": "apps"} for n in range(40)}
    with (
        lab_of(with_own_machines(3)) as small,
        lab_of(with_own_machines(100) | {"releases": releases}) as large,
    ):
        for lab in (small, large):
            lab.succeeds("up", "--skip-preview", env=lab.environment | UNSAVED)
        many, few = in_turns(checking(large), checking(small), rounds=3)
    yield "The drift check of 100 nodes and 40 releases, against 3 nodes", many, few, "s", 3


def size():
    def measured(count):
        with lab_of(with_own_machines(count)) as lab:
            lab.up(None, "--skip-preview")
            state = state_size(lab)
            took = seconds(lambda: lab.up({"pools.control.nodes.0.labels": {"rack": "a"}}))
            assert lab.happened("configure") == ["configure cp1"]
            return took, state

    (few, state), (many, large_state) = measured(3), measured(100)
    yield "Changing one node's label among 100, against 3", many, few, "s", 2
    each = (large_state - state) / 97
    yield "State for each worker on own machines, against its budget", each, 20, "kB", 1


def render():
    if not shutil.which("talhelper"):
        print("`render` was not measured, since there is no talhelper on PATH.", file=sys.stderr)
        return
    nodes = [
        {
            "hostname": f"node{n}",
            "ipAddress": f"192.0.2.{10 + n}",
            "controlPlane": n < 3,
            "installDisk": "/dev/sda",
            "networkInterfaces": [
                {
                    "interface": "eth0",
                    "addresses": [f"192.0.2.{10 + n}/24"],
                    "routes": [{"network": "0.0.0.0/0", "gateway": "192.0.2.1"}],
                }
            ],
        }
        for n in range(100)
    ]
    versions = {"talosVersion": "v1.12.6", "kubernetesVersion": "v1.34.3"}
    cluster = {"clusterName": "test", "endpoint": "https://192.0.2.10:6443", "nodes": nodes}
    with tempfile.TemporaryDirectory() as folder:
        talhelper = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        Path(folder, "talconfig.yaml").write_text(yaml.safe_dump(cluster | versions))
        cli("import", "talconfig.yaml", "-s", "test", cwd=folder, check=True)
        Path(folder, "talsecret.yaml").write_bytes(talhelper(["talhelper", "gensecret"]).stdout)
        peer = seconds(partial(talhelper, ["talhelper", "genconfig", "--offline-mode"]), ROUNDS)
        command = "render", "-s", "test", "--to", "out"
        ours = seconds(partial(cli, *command, cwd=folder, check=True), ROUNDS)
    yield "`render` of 100 nodes, against `talhelper genconfig`", ours, peer, "s", 2.5


def serial():
    with lab_of(with_nodes(3)) as lab:
        took, chain = first_up(lab, 1), sum(DELAYS[step] for step in CHAIN)
    yield "First `up` with `--parallel 1`, against that chain", took, chain, "s", None


def check():
    def checking(count):
        with tempfile.TemporaryDirectory() as name:
            nodes = [f"w{number}" for number in range(count - 3)]
            workers = {"role": "worker", "plan": "c3.small.x86", "nodes": nodes}
            patch = {"machine": {"sysctls": {"vm.swappiness": "1"}}}
            folder = project(
                Path(name), sharing_io({"pools.workers": workers, "cluster.patches": patch})
            )
            return seconds(lambda: cli("check", "-s", "test", cwd=folder, check=True), ROUNDS)

    thousand = checking(1000)
    yield "`check` with 1,000 nodes, against 100", thousand, checking(100), "s", 10
    yield "`check` with 1,000 like nodes and a patch, against its budget", thousand, 2, "s", 1


def plan():
    """Every node gets a new Talos and a change that needs a reboot."""
    before = with_nodes(1000)
    state = state_of(before)
    wanted = state_of(edited(before, {"cluster.talosVersion": "v1.13.10"}))
    state, wanted = map(with_addresses, (state, wanted))
    seen, change = healthy(state, wanted), (Difference("machine.env.A", "added"),)
    machines = {key: replace(machine, differences=change) for key, machine in seen.machines.items()}
    seen = replace(seen, machines=machines)

    def work():
        assert len(make_plan(Record(state), wanted, seen).lines()) > 2000

    yield "`plan` for 1,000 nodes, against its budget", seconds(work, ROUNDS), 1, "s", 1


def with_addresses(state):
    first = IPv4Address("198.18.0.1")
    nodes = (replace(node, address=str(first + n)) for n, node in enumerate(state.nodes))
    return replace(state, nodes=tuple(nodes))


def upgrade():
    workers = [{"name": f"w{n}", "address": f"192.0.2.{20 + n}"} for n in range(1, 10)]
    sections = lean({"pools.workers.nodes": workers})
    with lab_of(sections) as lab:
        lab.up(None, "--skip-preview")
        for step, delay in UPGRADE_DELAYS.items():
            lab.steps.slow(step, delay)
        took = seconds(lambda: lab.up({"cluster.talosVersion": "v1.12.6"}, "--skip-preview"))
        assert len(lab.happened("upgrade")) == 12
    chain = UPGRADE_DELAYS["pull"] + 12 * (UPGRADE_DELAYS["upgrade"] + UPGRADE_DELAYS["reboot"])
    yield "A Talos upgrade of 3 + 9 nodes, against its chain of delays", took, chain, "s", 1.15


def resize():
    bare = DAY_ONE | {"cluster.cni": "flannel", "dns": GONE, "releases": GONE}
    with lab_of(hetzner(bare | {"pools.workers.count": 9})) as lab:
        lab.up(None, "--skip-preview")
        for step, delay in RESIZE_DELAYS.items():
            lab.steps.slow(step, delay)
        larger = {"pools.control.plan": "cpx42", "pools.workers.plan": "cpx52"}
        took = seconds(lambda: lab.up(larger, "--skip-preview"))
        assert len(lab.happened("resize")) == 12
    chain = 12 * sum(RESIZE_DELAYS.values())
    yield "Resizing 3 + 9 nodes, against its chain of delays", took, chain, "s", 1.15


def moving_in():
    with tempfile.TemporaryDirectory() as name:
        source = project(Path(name, "source"), with_own_machines(100))
        cli("render", "-s", "test", "--to", "out", cwd=source, check=True)

        def importing():
            with tempfile.TemporaryDirectory() as folder:
                done = cli("import", source / "out", "-s", "moved", cwd=folder, check=True)
                assert "Each of its 100 configurations equals the original." in done.stdout

        yield "`import` of 100 nodes, against its budget", seconds(importing, ROUNDS), 10, "s", 1


def rehearsal():
    source = ["--upstream", UPSTREAM_IF_THERE] if UPSTREAM_IF_THERE else ["--offline"]
    took = seconds(lambda: cli("rehearse", "-s", "sharing-io", *source, check=True), ROUNDS)
    yield "A whole rehearsal, against its budget", took, 40, "s", 1


def verify():
    """It needs namespaces of its own, and so runs this file again inside them."""
    if not sandbox.why_unusable():
        yield from verify_on_real_nodes()
    elif sandbox.MARK in os.environ or not sandbox.can_start():
        print(f"`verify` was not measured, since it {sandbox.why_unusable()}.", file=sys.stderr)
    elif sandbox.main([sys.executable, __file__, "verify"]):
        sys.exit("The measure of `verify` failed.")


def verify_on_real_nodes():
    has_addons = not platform.why_missing(*platform.WHOLE_PLATFORM)
    sections = platform.whole_platform() if has_addons else three_nodes(NO_ADDRESSES)
    with (
        tempfile.TemporaryDirectory() as folder,
        RealNodesLab(Path(folder), sections, has_addons) as lab,
    ):
        platform.Repository(lab.world).bootstrap()
        lab.up()

        def passes(*arguments):
            assert lab.failures(*arguments) == {}

        # The first certificate is still being issued.
        passes("--timeout=300")
        title = f"`verify` on 3 nodes with {'the' if has_addons else 'no'} add-ons"
        yield f"{title}, against its budget", seconds(passes, 3), 120, "s", 1


def tests():
    def make(target):
        return partial(subprocess.run, ["make", target], cwd=ROOT, check=True, capture_output=True)

    quick = seconds(make("test"))
    yield "`make test`, against its budget", quick, 720, "s", 1
    yield "The same with `make test-long`", quick + seconds(make("test-long")), 720, "s", 1


def main(names):
    os.environ["PATH"] += os.pathsep + str(tools.install())
    if sandbox.MARK not in os.environ:
        print("| Measure | Measured | Ratio | Target |\n|---|---|---|---|")
    missed = False
    usual = (up, restore, preview, large_preview, drift, size, check, render, plan, upgrade)
    usual += (resize, moving_in, rehearsal, verify, tests)
    for measure in [
        candidate for candidate in (*usual, serial) if candidate.__name__ in names
    ] or usual:
        for title, ours, base, unit, target in measure():
            missed |= bool(target and ours / base > target)
            figures = f"{ours:.2f} {unit} / {base:.2f} {unit} | {ours / base:.2f}"
            print(f"| {title} | {figures} | {target or 'none'} |", flush=True)
    sys.exit("A target was missed." if missed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
