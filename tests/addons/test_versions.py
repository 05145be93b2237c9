"""Versions are held against each other."""

import pytest

from support.chart_values import AUTOSCALED, CEPH, LONGHORN, stack
from support.stacks import (
    hetzner,
    problems,
)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (
            stack({"cluster.talosVersion": "v1.12.5", "cluster.kubernetesVersion": "v1.30.9"}),
            "error: cluster.kubernetesVersion = v1.30.9: does not work with addons.gatewayApi",
        ),
        (
            stack({"addons.gatewayApi.version": "1.4.1"}),
            "error: addons.gatewayApi.version = v1.4.1: does not work with addons.cilium 1.20.3",
        ),
        (
            hetzner({"cluster.kubernetesVersion": "v1.32.9", "pools.burst": AUTOSCALED}),
            "error: cluster.kubernetesVersion = v1.32.9: does not work with site.autoscaler",
        ),
        (
            stack({"cluster.talosVersion": "v1.13.8", LONGHORN: {}}),
            "error: cluster.talosVersion = v1.13.8: does not work with addons.longhorn",
        ),
        (
            stack(
                {
                    "cluster.talosVersion": "v1.14.0",
                    "cluster.kubernetesVersion": "v1.37.0",
                    CEPH: {},
                }
            ),
            "warning: cluster.kubernetesVersion = v1.37.0: is not supported by addons.ceph",
        ),
        (
            stack({"addons.cilium.version": "1.17.4"}),
            "error: addons.cilium.version = 1.17.4: is too",
        ),
    ],
)
def test_versions_are_held_against_each_other(sections, message):
    assert [text for text in problems(sections) if text.startswith(message)], problems(sections)


def test_older_add_ons_run_on_an_older_kubernetes():
    older = {
        "cluster.talosVersion": "v1.12.5",
        "cluster.kubernetesVersion": "v1.30.9",
        "addons.gatewayApi.version": "1.3.0",
        "addons.cilium.version": "1.18.6",
    }
    assert problems(stack(older)) == []
