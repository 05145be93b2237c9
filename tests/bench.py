"""`make bench`: speed as ratios measured in one run, with peak memory."""

import os
import statistics
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path

import psutil

from support.labs import DrivenLab, cli
from support.plans import healthy, state_of
from support.stacks import UPSTREAM_IF_THERE, edited, lean, project, sharing_io
from talos_stack.rehearsal import tools
from talos_stack.roster.plan import plan as make_plan
from talos_stack.roster.state import Record
from talos_stack.talos.differences import Difference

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
ROUNDS = 5


def with_nodes(count):
    workers = {"role": "worker", "plan": "c3.small.x86", "count": count - 3}
    return sharing_io({"pools.workers": workers} if count > 3 else {})


@contextmanager
def lab_of(count):
    with (
        tempfile.TemporaryDirectory() as folder,
        DrivenLab(Path(folder), with_nodes(count), thrifty=False, node_timeout=900) as lab,
    ):
        yield lab


def seconds(work, rounds=1):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@contextmanager
def peak_memory():
    """The largest sum of resident memory over this process and all below it, in GB."""
    done, samples = threading.Event(), [0]

    def sample():
        while not done.wait(1):
            with suppress(psutil.Error):
                family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                samples.append(sum(one.memory_info().rss for one in family))

    threading.Thread(target=sample).start()
    try:
        yield lambda: max(samples) / 1e9
    finally:
        done.set()


def first_up(count, parallel):
    with lab_of(count) as lab:
        for step, delay in DELAYS.items():
            lab.steps.slow(step, delay)
        return seconds(
            lambda: lab.pulumi("up", "--yes", "--skip-preview", f"--parallel={parallel}")
        )


def no_change(lab):
    return seconds(lambda: lab.pulumi("preview", "--expect-no-changes"), ROUNDS)


def up():
    chain, three = sum(DELAYS[step] for step in CHAIN), first_up(3, 64)
    yield "First `up`, against its longest chain of delays", three, chain, "s", 1.15
    yield "The same with 30 nodes, against 3", first_up(30, 64), three, "s", 1.3


def serial():
    chain = sum(DELAYS[step] for step in CHAIN)
    yield "First `up` with `--parallel 1`, against that chain", first_up(3, 1), chain, "s", None


def preview():
    with lab_of(3) as lab:
        lab.up()
        ours = no_change(lab)
        (lab.project.folder / "__main__.py").write_text("import pulumi\n")
        lab.pulumi("stack", "init", "empty")
        lab.pulumi("up", "--yes")
        yield "No-change preview, against an empty program", ours, no_change(lab), "s", 4


def size():
    found = []
    for count in (100, 10):
        with lab_of(count) as lab:
            lab.up()
            found.append((no_change(lab), len(lab.pulumi("stack", "export")) / 1e6))
    yield "No-change preview with 100 nodes, against 10", found[0][0], found[1][0], "s", 10
    yield "State with 100 nodes, against 10", found[0][1], found[1][1], "MB", 10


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
    machines = {key: replace(one, differences=change) for key, one in seen.machines.items()}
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
    with (
        tempfile.TemporaryDirectory() as folder,
        DrivenLab(Path(folder), sections, thrifty=False, node_timeout=900) as lab,
    ):
        lab.up(None, "--skip-preview")
        for step, delay in UPGRADE_DELAYS.items():
            lab.steps.slow(step, delay)
        took = seconds(lambda: lab.up({"cluster.talosVersion": "v1.12.6"}, "--skip-preview"))
        assert len(lab.happened("upgrade")) == 12
    chain = UPGRADE_DELAYS["pull"] + 12 * (UPGRADE_DELAYS["upgrade"] + UPGRADE_DELAYS["reboot"])
    yield "A Talos upgrade of 3 + 9 nodes, against its chain of delays", took, chain, "s", 1.15


def rehearsal():
    source = ["--upstream", UPSTREAM_IF_THERE] if UPSTREAM_IF_THERE else ["--offline"]
    took = seconds(lambda: cli("rehearse", "-s", "sharing-io", *source, check=True))
    yield "A whole rehearsal, against its budget", took, 150, "s", 1


def main(names):
    os.environ["PATH"] += os.pathsep + str(tools.install())
    print("| Measure | Measured | Ratio | Target | Peak memory |\n|---|---|---|---|---|")
    missed = False
    for measure in (up, preview, check, plan, upgrade, rehearsal, size, serial):
        if names and measure.__name__ not in names:
            continue
        with peak_memory() as peak:
            for title, ours, base, unit, target in measure():
                missed |= bool(target and ours / base > target)
                figures = f"{ours:.2f} {unit} / {base:.2f} {unit} | {ours / base:.2f}"
                print(f"| {title} | {figures} | {target or 'none'} | {peak():.1f} GB |", flush=True)
    sys.exit("A target was missed." if missed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
