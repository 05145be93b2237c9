"""Stacks that were reported to pass `check` and then fail."""

import json

import pytest

from support.configurations import configure, findings
from support.stacks import (
    SHARED,
    hetzner,
)
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings import stack_file


def test_discovery_is_needed_behind_hetzners_firewall():
    off = {"cluster.patches": [{"cluster": {"discovery": {"enabled": False}}}]}
    (found,) = findings(hetzner(off))
    assert found.startswith("error: ") and "admits only adminCidrs" in found
    opened = {"cluster.firewall.allow": [{"name": "api", "ports": 6443, "from": "anyone"}]}
    (found,) = (text for text in findings(hetzner(off | opened)) if "discovery" in text)
    assert found.startswith("warning: ")


REPORTS = SHARED / "cases" / "reports"


@pytest.mark.skipif(not REPORTS.is_dir(), reason=f"needs the reported cases in {REPORTS}")
@pytest.mark.parametrize(
    ("case", "level"),
    [
        ("cilium-metrics-ports", None),
        ("cilium-monitor-order", None),
        ("cilium-wireguard-port", None),
        ("gateway-local-traffic", "warning"),
        ("gateway-switched-off", "error"),
        ("hetzner-proxy-protocol", None),
        ("longhorn-second-engine", "error"),
        ("mesh-with-bpf", "warning"),
        ("talos-114-documents", None),
    ],
)
def test_a_reported_case_is_put_right(case, level):
    path, file = REPORTS / case / f"Pulumi.{case}.yaml", REPORTS / case / "expect.json"
    expected, found = json.loads(file.read_text()) if file.is_file() else {}, findings(path)
    if level:
        assert [text.partition(":")[0] for text in found if expected["says"] in text] == [level]
        return
    assert found == []
    whole = stack_file.read_file(path).settings
    files = PlatformRendering(whole).files({})
    for name, texts in expected.get("renders", {}).items():
        node = name.removeprefix("nodes/").removesuffix(".yaml")
        written = files.get(name) or configure(path, node).text
        assert [text for text in texts if text not in written] == []
    if not expected:
        assert "prometheusCrds" in whole.install_order["cilium"]
