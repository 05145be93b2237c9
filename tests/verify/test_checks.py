"""The checks that no real program here can answer, on objects in the shape of their CRDs."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from support.stacks import OTHER_NETWORK, homelab, settings, sharing_io
from talos_stack.addons.checks import Check, Failed, Page
from talos_stack.cli.verify.deadline import Deadline, OutOfTime
from talos_stack.cli.verify.network import PER_POOL, sample
from talos_stack.cli.verify.runner import run_check
from talos_stack.cli.verify.volumes import _require_new_volumes
from talos_stack.common.manifests import Ref, manifest

NOW = datetime.now(UTC)
ACCEPTED = {"parents": [{"conditions": [{"type": "Accepted", "status": "True"}]}]}
FLUX = {"addons.flux": {"repository": "https://git.example.com/fleet", "takesOver": "certManager"}}


class Cluster:
    def __init__(self, *objects, page=None, snapshots=(), logs=None):
        self.objects, self.page, self.snapshots, self.logs = objects, page, snapshots, logs

    def every(self, ref, labels=""):
        return [found for found in self.objects if found["kind"] == ref.kind]

    def find(self, ref):
        return next((found for found in self.objects if Ref.of(found) == ref), None)

    def address(self, purpose):
        return "203.0.113.1"

    def fetch(self, url, address, any_issuer=False):
        self.took_any_issuer = any_issuer
        return self.page

    def etcd_snapshots(self):
        return self.snapshots

    def log(self, pod, container):
        return self.logs[pod.name]


def verdict(sections, key, name, cluster):
    stack = settings(sections)
    (check,) = (check for check in stack.platform[key].checks(stack) if check.name == name)
    result = run_check(key, check, cluster, Deadline(0))
    return f"{result.outcome}: {result.message}"


def ago(**length):
    return (NOW - timedelta(**length)).isoformat()


def route(host, status=ACCEPTED):
    ref = Ref("gateway.networking.k8s.io/v1", "HTTPRoute", "route", "authentik")
    return manifest(ref, spec={"hostnames": [host]}, status=status)


@pytest.mark.parametrize(
    ("page", "said"),
    [
        (Page(302, "/outpost.goauthentik.io/start?rd=x"), "passed: It asks for a login"),
        (Page(302, "https://sso.sharing.io/application/o/authorize/"), "passed: It asks for a"),
        (Page(200), "failed: It answers 200 and does not ask for a login."),
        (Page(302, "/dashboard"), "failed: It answers 302 and does not ask for a login."),
        (Page(302, "https://sso.sharing.io.example.com/"), "failed: It answers 302 and does not"),
        (Page(503), "failed: The Gateway answers 503. The Service authentik/authentik-server may"),
    ],
)
def test_a_protected_url_must_lead_to_the_login(page, said):
    cluster = Cluster(route("ceph.sharing.io"), page=page)
    assert verdict(sharing_io(), "gateway", "https://ceph.sharing.io", cluster).startswith(said)
    assert not cluster.took_any_issuer


def test_the_gateways_own_404_does_not_pass_for_the_applications():
    refused = {"type": "ResolvedRefs", "status": "False", "reason": "BackendNotFound"}
    status = {"parents": [{"conditions": [refused | {"message": "no Service x"}]}]}

    def judged(*routes):
        cluster = Cluster(*routes, page=Page(404))
        return verdict(sharing_io(), "gateway", "https://pdns.sharing.io", cluster)

    assert judged(route("pdns.sharing.io")).startswith("passed: It answers 404")
    assert judged(route("other.sharing.io")).startswith("failed: No HTTPRoute names pdns.")
    assert "(BackendNotFound): no Service x" in judged(route("pdns.sharing.io", status))


def test_a_staging_certificate_is_called_one():
    cluster = Cluster(route("pdns.sharing.io"), page=Page(404, certificate_expires=NOW))
    sections = sharing_io({"addons.certManager.staging": True})
    assert "a staging certificate" in verdict(
        sections, "gateway", "https://pdns.sharing.io", cluster
    )
    assert cluster.took_any_issuer


def cilium_node(name, state):
    def instances(**more):
        return {"bgpInstances": [{"name": "x", "peers": [{"peerAddress": "192.0.2.1", **more}]}]}

    status = instances(peeringState=state) if state else {}
    return manifest(
        Ref("cilium.io/v2", "CiliumBGPNodeConfig", name), spec=instances(), status=status
    )


@pytest.mark.parametrize(
    ("states", "said"),
    [
        (["established"] * 2, "passed: 2 sessions established, from 2 nodes."),
        (["established", "active"], "failed: The BGP session of n1 with 192.0.2.1 is down: its"),
        (
            [None],
            "failed: The BGP session of n0 with 192.0.2.1 is down: its state is not reported.",
        ),
        ([], "failed: No node has opened a BGP session."),
    ],
)
def test_each_of_ciliums_sessions_must_be_established(states, said):
    cluster = Cluster(*(cilium_node(f"n{n}", state) for n, state in enumerate(states)))
    assert verdict(homelab(), "cilium", "BGP sessions", cluster).startswith(said)


@pytest.mark.parametrize(
    ("events", "is_announcing", "outcome"),
    [
        ([{"op": "connect", "error": "refused"}, {"event": "sessionUp"}], False, "passed"),
        ([{"event": "sessionUp"}, {"event": "sessionDown"}], True, "failed"),
        ([], True, "passed"),
        ([], False, "failed"),
    ],
)
def test_metallbs_last_word_on_a_router_counts(events, is_announcing, outcome):
    def metallb(kind, name, **fields):
        return manifest(Ref("metallb.io/v1", kind, name, "metallb-system"), **fields)

    objects = [
        metallb("BGPPeer", "router-1", spec={"peerAddress": "192.0.2.1"}),
        metallb("Pod", "speaker", spec={"nodeName": "cp1", "containers": [{"name": "speaker"}]}),
        metallb("ServiceBGPStatus", "x", status={"node": "cp1", "peers": ["router-1"]}),
    ]
    log = "\n".join(["not JSON", *(json.dumps(event | {"peer": "192.0.2.1"}) for event in events)])
    cluster = Cluster(*objects[: 2 + is_announcing], logs={"speaker": log})
    assert verdict(homelab(OTHER_NETWORK), "metallb", "BGP sessions", cluster).startswith(outcome)


def cron_job(name, namespace, made, **status):
    job = manifest(Ref("batch/v1", "CronJob", name, namespace), status=status)
    job["metadata"]["creationTimestamp"] = made
    return job


@pytest.mark.parametrize(
    ("job_hours", "backup_hours", "said"),
    [
        (99, 3, "passed: The newest is 3 hours old: a.age"),
        (99, 40, "failed: No etcd backup has been made for 40 hours."),
        (99, None, "failed: No etcd backup has been made for 4 days."),
        (1, None, "skipped: No backup has been due yet."),
    ],
)
def test_the_newest_etcd_backup_must_fit_its_schedule(job_hours, backup_hours, said):
    snapshots = [(NOW - timedelta(hours=backup_hours), "a.age")] if backup_hours else []
    job = cron_job("etcd-backup", "etcd-backup", ago(hours=job_hours))
    sections = homelab({"addons.etcdBackup": {"bucket": "backups"}})
    cluster = Cluster(job, snapshots=snapshots)
    assert verdict(sections, "etcdBackup", "backups", cluster).startswith(said)


@pytest.mark.parametrize(
    ("target", "run_hours", "said"),
    [
        ({"available": True}, 2, "passed: The newest is 5 days old: data"),
        ({"available": True}, 50, "failed: No volume backup has been made for 2 days."),
        ({"conditions": [{"message": "403"}]}, 2, "failed: Longhorn cannot reach its bucket. 403."),
    ],
)
def test_an_unchanged_longhorn_volume_may_have_an_old_backup(target, run_hours, said):
    def longhorn(kind, name, status):
        return manifest(Ref("longhorn.io/v1beta2", kind, name, "longhorn-system"), status=status)

    ran = {"lastSuccessfulTime": ago(hours=run_hours)}
    cluster = Cluster(
        longhorn("BackupTarget", "default", target),
        longhorn("Volume", "data", {"lastBackupAt": ago(days=5)}),
        cron_job("longhorn-backup", "longhorn-system", ago(days=9), **ran),
    )
    sections = sharing_io({"addons.longhorn.backup": {"bucket": "volumes"}})
    assert verdict(sections, "longhorn", "backups", cluster).startswith(said)


@pytest.mark.parametrize(
    ("states", "said"),
    [
        (("Completed", "Error"), "failed: The last backup of the volume data failed (disk full)."),
        (("Error", "Completed"), "passed"),
    ],
)
def test_a_volumes_failed_backup_counts_though_longhorns_job_succeeded(states, said):
    def longhorn(kind, name, **status):
        ref = Ref("longhorn.io/v1beta2", kind, name, "longhorn-system")
        return manifest(ref, labels={"backup-volume": "data"}, status=status)

    made = [longhorn("Backup", state, state=state, error="disk full") for state in states]
    for backup, hours in zip(made, (30, 6), strict=True):
        backup["metadata"]["creationTimestamp"] = ago(hours=hours)
    cluster = Cluster(
        longhorn("BackupTarget", "default", available=True),
        longhorn("Volume", "data", lastBackupAt=ago(days=1)),
        cron_job("longhorn-backup", "longhorn-system", ago(hours=2)),
        *reversed(made),
    )
    sections = sharing_io({"addons.longhorn.backup": {"bucket": "volumes"}})
    assert verdict(sections, "longhorn", "backups", cluster).startswith(said)


@pytest.mark.parametrize(
    ("namespace", "spec", "fix"),
    [
        ("cert-manager", {}, None),
        ("elsewhere", {}, None),
        (
            "flux-system",
            {"targetNamespace": "cert-manager"},
            "`releaseName: cert-manager` and `storageNamespace: cert-manager`",
        ),
        (
            "flux-system",
            {"targetNamespace": "cert-manager", "releaseName": "cert-manager"},
            "`storageNamespace: cert-manager`",
        ),
        (
            "flux-system",
            dict.fromkeys(("targetNamespace", "releaseName", "storageNamespace"), "cert-manager"),
            None,
        ),
    ],
)
def test_a_helm_release_that_would_install_a_second_copy_is_named(namespace, spec, fix):
    ref = Ref("helm.toolkit.fluxcd.io/v2", "HelmRelease", "cert-manager", namespace)
    said = verdict(homelab(FLUX), "flux", "handover", Cluster(manifest(ref, spec=spec)))
    assert f"Fix: give it {fix} in its `spec`." in said if fix else said.startswith("passed")


@pytest.mark.parametrize(
    ("parameters", "outcome"),
    [
        ({"subDir": "media"}, "skipped"),
        ({"subdir": "${pvc.metadata.name}"}, "skipped"),
        ({"pathPattern": "${.PVC.annotations.nfs.io/storage-path}"}, "skipped"),
        ({"subDir": "${pvc.metadata.namespace}/${pvc.metadata.name}"}, "passed"),
        ({"pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}"}, "passed"),
        ({"share": "/export"}, "passed"),
    ],
)
def test_no_volume_is_made_in_a_folder_that_may_hold_data(parameters, outcome):
    ref = Ref("storage.k8s.io/v1", "StorageClass", "nfs")
    cluster = Cluster(manifest(ref, provisioner="nfs.csi.k8s.io", parameters=parameters))
    check = Check("volume", lambda found: _require_new_volumes(found, "nfs") or "made")
    result = run_check("cluster", check, cluster, Deadline(0))
    assert result.outcome == outcome
    assert ("may share the folder" in result.message) == (outcome == "skipped")


def test_ciliums_sessions_are_skipped_where_it_does_not_report_them():
    sections = homelab({"addons.cilium.values.bgpControlPlane.statusReport.enabled": False})
    said = verdict(sections, "cilium", "BGP sessions", Cluster(cilium_node("n0", None)))
    assert said.startswith("skipped: With `bgpControlPlane.statusReport` off")


def test_a_large_pool_is_sampled_and_a_node_that_is_not_ready_is_left_out():
    workers = [{"name": f"w{n}", "address": f"192.0.2.{20 + n}"} for n in range(30)]
    stack = settings(homelab({"pools.workers.nodes": workers}))
    nodes = [
        manifest(
            Ref("v1", "Node", name),
            status={"conditions": [{"type": "Ready", "status": str(name != "cp2")}]},
        )
        for name in (*(node.name for node in stack.nodes), "autoscaled")
    ]
    picked = sample(stack, nodes)
    assert (picked[:3], len(picked)) == (["autoscaled", "cp1", "cp3"], 3 + PER_POOL)


def outcome_of(*tries, seconds=60):
    remaining = list(tries)

    def run(_):
        if isinstance(found := remaining.pop(0), Exception):
            raise found
        return found

    deadline = Deadline(seconds)
    deadline.pause = lambda _: bool(remaining)
    result = run_check("part", Check("name", run), None, deadline)
    return result.outcome, result.message


def test_a_failure_is_tried_again_and_the_last_whole_try_is_told():
    assert outcome_of(Failed("not yet"), "holds") == ("passed", "holds")
    assert outcome_of(Failed("first"), Failed("second"), OutOfTime("cut")) == ("failed", "second")


def test_a_check_with_a_fault_fails_alone_and_no_password_is_shown():
    assert outcome_of(KeyError("x")) == ("failed", "The check itself has a fault: KeyError('x')")
    assert "hunter2" not in outcome_of(Failed("cannot clone https://me:hunter2@git/x"))[1]
