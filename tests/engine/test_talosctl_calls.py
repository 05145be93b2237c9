"""How often a run starts `talosctl`."""

import os
import shutil

import pytest

from support.labs import DrivenLab
from support.stacks import GONE, equinix

pytestmark = pytest.mark.long


def test_a_worker_takes_four_calls_and_a_preview_with_no_change_takes_none(tmp_path):
    workers = {"role": "worker", "plan": "c3.small.x86", "count": 4}
    changes = {"addons": {}, "dns": GONE, "pools.workers": workers}
    with DrivenLab(tmp_path / "project", equinix(changes)) as lab:
        log, recorder = tmp_path / "calls", tmp_path / "talosctl"
        real = shutil.which("talosctl", path=lab.environment["PATH"])
        recorder.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {real} "$@"\n')
        recorder.chmod(0o755)
        path = {"PATH": f"{tmp_path}{os.pathsep}{lab.environment['PATH']}"}

        def calls_of(*command):
            log.write_text("")
            lab.succeeds(*command, env=lab.environment | path)
            return [line.split() for line in log.read_text().splitlines()]

        calls = calls_of("up", "--skip-preview")
        for number in range(1, 5):
            address = lab.outputs()["nodes"][f"workers-{number}"]
            asked = [call[0] for call in calls if address in call]
            # Its version, its disks and its system disk are held to the stack first.
            assert asked == ["get", "get", "get", "apply-config"]
        # One base and one whole configuration for each role.
        offline = sorted(call[0] for call in calls if call[0] in ("gen", "machineconfig"))
        assert offline == ["gen", "gen", "machineconfig", "machineconfig"]
        lab.assert_is_healthy()

        # So no release of `talosctl` can make it show a change.
        assert calls_of("preview", "--expect-no-changes") == []
