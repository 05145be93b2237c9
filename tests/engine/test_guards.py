"""Edits that would fail halfway, and that the plan refuses or the run gets through instead."""

import pytest

from support.labs import DrivenLab
from support.stacks import GONE, UPSTREAM_IF_THERE, homelab
from support.waits import until
from talos_stack.rehearsal.dns.zones import Key

pytestmark = pytest.mark.long

ROTATED = "c2Vjb25kLXNlY3JldC1zZWNvbmQtc2VjcmV0"
DNS = {"provider": "rfc2136", "domain": "a.example", "server": "192.0.2.53", "tsigKeyName": "own"}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    sections = homelab({"dns": DNS, "addons": {"multus": {}}})
    with DrivenLab(tmp_path_factory.mktemp("lab"), sections, upstream=UPSTREAM_IF_THERE) as lab:
        lab.up()
        yield lab


def test_dns_is_dropped_with_a_secret_that_no_run_has_applied(lab):
    zones, manual = lab.dns.zones, {"dns": {"provider": "manual", "domain": "a.example"}}
    zones.keys["own."] = Key("hmac-sha256", ROTATED)
    said = lab.refused(manual, "up", "--skip-preview")
    assert "The stack no longer writes DNS, and could not delete" in said
    assert "`pulumi config set --secret talos-stack:tsigSecret`" in said
    assert "A k8s.a.example." in zones.contents()

    lab.pulumi("config", "set", "--secret", "talos-stack:tsigSecret", ROTATED)
    lab.edit(manual)
    assert "would refuse" not in lab.told("status")[1]
    lab.up()
    assert not any(entry.startswith("A ") for entry in zones.contents())
    (guard,) = (found for found in lab.resources() if found["type"].endswith(":DataGuard"))
    assert "dnsSecrets" not in guard["inputs"] | guard["outputs"]
    lab.succeeds("preview", "--expect-no-changes")


def test_multus_is_not_removed_while_a_node_is_down(lab):
    lab.fleet.switch_off(machine := lab.fleet.labelled("w1"))
    until(lambda: "Unknown" in str(lab.node("w1")["status"]["conditions"]))
    said = lab.refused({"addons.multus": GONE})
    assert "addons.multus cannot be removed while there is no answer from w1" in said
    assert "Fix: bring each such node back, or delete its line." in said

    lab.fleet.reboot(machine)
    until(lambda: "Unknown" not in str(lab.node("w1")["status"]["conditions"]))
    lab.up({"addons.multus": GONE})
