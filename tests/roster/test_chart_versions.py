"""The steps between a chart's versions that its own project allows."""

import pytest

from talos_stack.lifecycle.platform.versions import refused_step
from talos_stack.settings.pins import Chart


@pytest.mark.parametrize(
    ("name", "running", "wanted", "refusal"),
    [
        ("longhorn", "1.10.1", "1.11.0", None),
        ("longhorn", "1.10.1", "1.12.1", "Fix: set its `version` to the newest 1.11,"),
        ("longhorn", "1.10.1", "1.10.0", "is a downgrade from 1.10.1, which Longhorn does not"),
        ("rook-ceph-cluster", "v1.20.6", "v1.20.5", None),
        ("rook-ceph-cluster", "v1.20.6", "v1.19.9", "Fix: set its `version` to v1.20.6."),
        ("rook-ceph-cluster", "v1.18.2", "v1.20.6", "skips a minor version from v1.18.2"),
        ("cilium", "1.20.3", "1.19.4", None),
        ("cilium", "1.20.3", "1.18.4", "Fix: set its `version` to the newest 1.19,"),
        ("oci://quay.io/cilium/charts/cilium", "1.18.4", "1.20.3", "which Cilium does not support"),
        ("podinfo", "6.0.0", "6.9.2", None),
    ],
)
def test_a_step(name, running, wanted, refusal):
    said = refused_step(Chart(name, running), Chart(name, wanted))
    assert refusal in said if refusal else said is None
