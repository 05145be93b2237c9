"""A machine's services and containers, and their logs."""

import time
from hashlib import sha256

from talos_stack.common.documents import Document
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.machine import Machine

_NO_QUORUM = "Health check failed: context deadline exceeded"
_RESTARTING = (
    "Error running Containerd(kubelet), going to restart forever: "
    'task "kubelet" failed: exit code 1'
)


def services(machine: Machine, has_etcd: bool) -> Document:
    well = "Running", "Health check successful"
    states = {"apid": well, "kubelet": well if machine.runs_kubelet else ("Waiting", _RESTARTING)}
    if machine.is_control_plane:
        # With data, etcd starts even without quorum. With none, it waits to join or be
        # bootstrapped.
        without = ("Running", _NO_QUORUM) if machine.etcd_id else ("Preparing", "Running pre state")
        if not (machine.etcd_id or machine.may_join_etcd):
            without = "Finished", "Service finished successfully"
        states["etcd"] = well if has_etcd else without
    listed = [
        {
            "id": name,
            "state": state,
            "events": {"events": [{"msg": event, "ts": {"seconds": int(time.time())}}]},
            "health": {"healthy": (state, event) == well, "unknown": state != "Running"},
        }
        for name, (state, event) in sorted(states.items())
    ]
    return {"services": listed}


def containers(machine: Machine) -> Document:
    listed = []
    for name, identity in _containers(machine).items():
        pod, common = identity.partition(":")[0], {"namespace": "k8s.io", "image": name}
        state = "CONTAINER_EXITED" if name in machine.crashes else "CONTAINER_RUNNING"
        listed.append(common | {"id": pod, "pod_id": pod, "status": "SANDBOX_READY"})
        listed.append(common | {"id": identity, "pod_id": pod, "status": state})
    return {"containers": listed}


def log(machine: Machine, source: str) -> bytes:
    if source == "kubelet":
        fault = next(iter(machine.defects), f"it cannot run under Talos {machine.image.version}")
        return b"" if machine.runs_kubelet else f'"command failed" err="{fault}"\n'.encode()
    for name, identity in _containers(machine).items():
        if identity == source:
            lines = machine.crashes.get(name, "").splitlines()
            return "".join(f"2026-01-01T00:00:00Z stderr F {line}\n" for line in lines).encode()
    raise Refusal(f'container "{source}" not found')


def _containers(machine: Machine) -> dict[str, str]:
    boot = sha256(machine.boot_id.encode()).hexdigest()[:12]
    pods = machine.running_pods if machine.runs_kubelet else ()
    return {name: f"kube-system/{name}-{machine.name}:{name}:{boot}" for name in pods}
