"""Whatever stops a run, one more converges with nothing made twice."""

import random
import signal
import subprocess
import threading
from collections import Counter
from contextlib import suppress

import pytest

from support.labs import DrivenLab
from support.stacks import DAY_ONE, equinix, lean
from talos_stack.rehearsal.steps import Fault

# In the order in which a first `up` meets them. These stall, rather than fail, until healed.
STALLING = ("bgp-neighbors", "install", "api", "crds")
FIRST_UP = [
    [Fault("schematic"), Fault("address"), Fault("dns-zone")],
    [Fault("machine"), Fault("dns-record", after=True)],
    [Fault("bgp-session")],
    [Fault("bgp-neighbors")],
    [Fault("configure", after=True), Fault("install")],
    [Fault("bootstrap", after=True, times=1), Fault("api")],
    [Fault("release")],
    [Fault("crds")],
    [Fault("object", "Gateway gateway/public")],
]


@pytest.mark.long
def test_a_first_up_survives_a_failure_at_every_step(tmp_path):
    with DrivenLab(tmp_path, equinix(DAY_ONE | {"pools.control.nodes": ["node1"]})) as lab:
        for faults in FIRST_UP:
            for fault in faults:
                lab.steps.fail(fault)
            stalls = any(fault.step in STALLING for fault in faults)
            lab.stopped({"cluster.nodeTimeout": 4 if stalls else 60}, "--skip-preview")
            assert lab.happened("fault"), faults
            lab.steps.heal()
        lab.up()
        assert lab.problems() == []
        made = Counter(
            (event.step, event.subject)
            for event in lab.steps.events("address", "machine", "install", "bootstrap", "release")
        )
        assert set(made.values()) == {1}


def test_ctrl_c_just_after_the_bootstrap_does_not_bootstrap_again(tmp_path):
    with DrivenLab(tmp_path, lean(control_planes=1, workers=0)) as lab:
        lab.steps.fail(Fault("api"))
        command = "pulumi", "up", "--yes", "--skip-preview", "--non-interactive"
        up = lab.start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        bootstrapped = threading.Event()
        lab.steps.watchers.append(lambda event: event.step == "bootstrap" and bootstrapped.set())
        assert bootstrapped.wait(120)
        # The first Ctrl-C would let the roster finish. The second ends it where it is.
        for _ in range(2):
            up.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                up.communicate(timeout=2)
        up.communicate()
        assert up.returncode != 0
        assert not any(resource["type"].endswith(":Roster") for resource in lab.resources())
        lab.steps.heal()
        lab.pulumi("cancel", "--yes")
        lab.up()
        assert lab.problems() == []
        lab.assert_was_safe()


@pytest.mark.long
def test_a_seeded_sequence_of_edits_and_faults_ends_converged(tmp_path):
    chance = random.Random(4)
    control, workers = ["c1", "c2", "c3"], ["w1"]
    pools = {
        "pools.control.nodes": control,
        "pools.workers": {"role": "worker", "plan": "c3.small.x86", "nodes": workers},
    }

    def swap(pool, nodes):
        nodes[chance.randrange(len(nodes))] = f"n{chance.randrange(10**6)}"
        steps = ["leave-etcd", "reset"] if pool == "control" else ["reset", "release-machine"]
        return {f"pools.{pool}.nodes": list(nodes)}, steps

    edits = [
        lambda: swap("control", control),
        lambda: swap("workers", workers),
        lambda: ({"cluster.extensions": ["mdadm"]}, ["forfeit", "upgrade"]),
        lambda: ({"cluster.kubernetesVersion": "v1.34.3"}, ["upgrade-k8s"]),
        lambda: ({"pools.control.labels": {"rack": "a"}}, ["configure"]),
    ]
    chance.shuffle(edits)
    with DrivenLab(tmp_path, equinix(DAY_ONE | pools), jitter=0.1, seed=4) as lab:
        lab.up()
        for edit in edits:
            changes, steps = edit()
            lab.edit(changes)
            for step in steps:
                lab.steps.fail(Fault(step, after=chance.random() < 0.5, times=1))
            for _ in steps:
                assert "the lab was told to fail here" in lab.fails("up", "--skip-preview")
            lab.up()
            assert lab.problems() == []
        lab.succeeds("preview", "--expect-no-changes")
        lab.assert_was_safe()
