"""A restore on real kubelets, with the real controllers and scheduler."""

import pytest

from support.disasters import back_up, lose, restore
from support.labs import until
from support.real_nodes.lab import NO_ADDRESSES, RealNodesLab, three_nodes
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.waiting import NotYet, wait_for

pytestmark = pytest.mark.real_nodes
WRITER = Ref("apps/v1", "DaemonSet", "writer", "kube-system")


def writer():
    """Each of its pods adds a line to a file under its node's /var."""
    container = {
        "name": "writer",
        "image": "busybox",
        "command": ["sh", "-c", "echo started >>/data/log && exec sleep inf"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    volume = {
        "name": "data",
        "hostPath": {"path": "/var/lib/precious", "type": "DirectoryOrCreate"},
    }
    labels = {"app": "writer"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [container], "volumes": [volume]}}
    return manifest(WRITER, spec={"selector": {"matchLabels": labels}, "template": pod})


def test_a_workload_runs_again_and_the_survivor_has_lost_only_etcd(tmp_path):
    with RealNodesLab(tmp_path, three_nodes(NO_ADDRESSES)) as lab:
        lab.up(None, "--skip-preview")
        lab.cluster.api.apply(writer(), "test")
        until(lambda: dig(lab.cluster.api.get(WRITER), "status.numberReady") == 3)
        back_up(lab)
        lab.cluster.api.delete(WRITER, propagationPolicy="Orphan")
        var = {name: lab.workspace.root / f"nodes/{name}/var/lib" for name in ("cp1", "cp3")}
        (var["cp3"] / "etcd/member/wal").mkdir(parents=True)
        (var["cp3"] / "precious/log").write_text("from before\n")
        lose(lab, "cp1", "cp2")
        (var["cp1"] / "precious/log").unlink()

        restore(lab)
        assert list((var["cp3"] / "etcd").iterdir()) == []

        def both_have_written():
            fresh, kept = (var[name] / "precious/log" for name in ("cp1", "cp3"))
            if not (fresh.exists() and kept.read_text().startswith("from before\nstarted")):
                raise NotYet(
                    lab.kubectl("-n", "kube-system", "describe", "pods", "-l", "app=writer")
                )

        # The harness restarts a whole node for its kubelet, and its pods can take over a minute.
        wait_for("the workload", both_have_written, 300)
        assert lab.cluster.api.get(WRITER)
        assert lab.failures() == {}
