"""Today's code takes over each release's clusters, with no reboot and no replacement."""

import json
from base64 import b64decode
from fnmatch import fnmatchcase

import dill
import pytest

from support import replay, states
from support.stacks import long_but
from support.waits import until
from talos_stack.lifecycle.observer import compare
from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.runtime.dynamic import Provider
from talos_stack.settings.values import Version

# All that `up` may do to a stack that an earlier release wrote, by the release that brought it.
# Each is `operation Kind name`, with the reason above it.
CHANGED_IN = {
    "0.2.0": [
        # Their state moves to format 2.
        "update Intent intent",
        "update Roster roster",
        # Hetzner's groups get a label, by which a new resource deletes those that are empty.
        "update PlacementGroup control-1",
        "update PlacementGroup pool-workers-1",
        "create HetznerRetiredGroups retired-groups",
        # DNS-01 records are checked through public resolvers.
        "update Release cert-manager",
        # Ceph's warnings of old key types are muted.
        "update Release rook-ceph-cluster",
        # Authentik's worker applies our blueprint until that succeeds.
        "update Release authentik",
        # Flux skips what `flux bootstrap` wrote into a repository.
        "update Kustomization flux-system/flux-system",
        # Public tunnels are kept from the domain's cookies.
        "update HTTPRoute tunneld/any.try",
    ],
    "0.3.0": [
        # PowerDNS's records learn its API, through which they can go when their key has changed.
        "update DnsRecord *",
        # Flux substitutes nothing, and applies the roles of `flux bootstrap`.
        "update Kustomization flux-system/flux-system",
        # With manual DNS, a listener lets the challenge of any namespace through.
        "create Certificate gateway/any-other-host",
        "create ClusterIssuer gateway-self-signed",
        "update ClusterIssuer letsencrypt",
        "update Gateway gateway/public",
        # A release with no values tells Helm not to keep any earlier ones.
        "update Release cloudnative-pg",
        "update Release rook-ceph",
        # It records each attempt to apply manifests.
        "update DataGuard data",
        # A refresh finds what was changed by hand, and `up` may put that back.
        "create HandEdits releases",
        "update kubernetes kubernetes",
        # It notes a finished restore, and fails a run whose edits the provider has skipped.
        "create Receipt receipt",
        # `destroy` first sees that it can reach each of the user's own machines.
        "update Safeguard deletion-protection",
        "update Intent intent",
        # It keeps Hetzner's firewall on the servers, where `admit` may add another.
        "create HetznerFirewallCover public",
    ],
}
# The fields of the nodes' configurations that it may change.
RECONFIGURED = {
    # Longhorn takes its path only once Talos has mounted the volume there.
    "0.1.0/sharing-io": {
        "machine.kubelet.extraMounts",
        "machine.nodeAnnotations.node.longhorn.io/default-disks-config",
        "machine.nodeLabels.node.longhorn.io/create-default-disk",
    },
    # Only Hetzner's firewall keeps `adminCidrs`, so that one edit can lift a lock-out.
    "0.1.0/hetzner": {"NetworkRuleConfig/apid.ingress", "NetworkRuleConfig/kubernetes-api.ingress"},
}
# As a saved state grows old, its clients' certificates are renewed.
RENEWALS = [
    f"update {kind} *"
    for kind in ("Secrets", "Kubeconfig", "Intent", "Roster", "kubernetes", "Bundle", "ServedKinds")
]
# What `make test` runs: the last release of each layout of the roster's props but today's.
QUICK = ("0.1.0/sharing-io", "0.2.0/sharing-io")
DISRUPTIVE = (
    *("down", "install", "upgrade", "upgrade-k8s", "bootstrap", "leave-etcd", "reset"),
    *("machine", "write-image", "release-machine", "address", "uninstall"),
)


def up(lab):
    """What the preview and the run would do and did, each as `operation Kind name`."""
    lines = lab.succeeds("up", "--json").splitlines()
    events = (json.loads(line) for line in lines if line.startswith('{"'))
    steps = [
        event["resourcePreEvent"]["metadata"] for event in events if "resourcePreEvent" in event
    ]
    assert steps
    return {
        f"{step['op']} {step['type'].rpartition(':')[2]} {step['urn'].split('::', 3)[3]}"
        for step in steps
        if step["op"] != "same"
    }


def unexpected(changes, saved):
    (keys,) = (
        resource["outputs"] for resource in saved.resources if resource["type"].endswith(":Secrets")
    )
    client = KeyPair.decode(keys["clientConfiguration"]["clientCertificate"], "")
    later = (
        version for version in CHANGED_IN if Version.parse(version) > Version.parse(saved.release)
    )
    allowed = [change for release in later for change in CHANGED_IN[release]]
    allowed += RENEWALS if client.days_left < 30 else []
    return sorted(
        change for change in changes if not any(fnmatchcase(change, pattern) for pattern in allowed)
    )


@pytest.mark.parametrize("saved", long_but(states.released(), QUICK), ids=str)
def test_up_reboots_and_replaces_nothing(saved, tmp_path):
    with replay.lab_of(saved, tmp_path) as lab:
        before = [
            (machine, machine.config.text)
            for machine in lab.fleet.machines
            if machine.configuration
        ]
        assert unexpected(up(lab), saved) == []
        assert lab.happened(*DISRUPTIVE) == []
        changed = {
            machine.field
            for difference, old in before
            for machine in compare(old, difference.config.text)
        }
        assert changed == RECONFIGURED.get(str(saved), set())
        lab.assert_is_healthy()
        lab.succeeds("preview", "--expect-no-changes")


def half_failed(run):
    return states.SavedState(states.FOLDER / "0.1.0-failed" / run / "homelab.json.gz")


@pytest.mark.long
def test_a_first_up_that_failed_before_the_bootstrap_is_finished(tmp_path):
    with replay.lab_of(half_failed("first-up"), tmp_path) as lab:
        assert "cp1: start etcd, and so a new cluster." in lab.up()
        assert lab.happened("install", "down", "bootstrap") == ["bootstrap cp1"]
        lab.assert_is_healthy()


@pytest.mark.long
def test_an_upgrade_that_failed_after_its_first_node_goes_on_from_there(tmp_path):
    with replay.lab_of(half_failed("upgrade"), tmp_path) as lab:
        first, version = lab.fleet.labelled("cp1"), lab.setting("cluster.talosVersion")
        repository = first.config.get("machine.install.image").rpartition(":")[0]
        lab.fleet.upgrade(first, f"{repository}:{version}", check_etcd=True)
        until(lambda: first.works and version in str(lab.node("cp1")["status"]["nodeInfo"]))
        lab.up()
        assert lab.happened("down") == [f"down {name}" for name in ("cp2", "cp3", "w1", "w2")]
        assert {machine.image.version for machine in lab.fleet.machines} == {version}
        lab.assert_is_healthy()


@pytest.mark.parametrize("saved", states.released(), ids=str)
def test_destroy_can_load_every_provider_that_the_state_names(saved):
    pickles = {resource.get("outputs", {}).get("__provider") for resource in saved.resources} - {
        None
    }
    assert pickles
    assert all(isinstance(dill.loads(b64decode(pickled)), Provider) for pickled in pickles)
