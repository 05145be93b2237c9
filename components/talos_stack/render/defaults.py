"""What Talos's generator writes before any patch. A test compares it with the real `talosctl`."""

from talos_stack.common.documents import merge, talos_document
from talos_stack.render.merging import Outline
from talos_stack.settings.addresses import NO_LOAD_BALANCERS
from talos_stack.settings.stack import StackSettings

GENERATED = "(generated)"
_PAIR = {"crt": GENERATED, "key": GENERATED}
_POD_SECURITY = {
    "apiVersion": "pod-security.admission.config.k8s.io/v1alpha1",
    "kind": "PodSecurityConfiguration",
    "defaults": {
        "enforce": "baseline",
        "audit": "restricted",
        "warn": "restricted",
        **{f"{mode}-version": "latest" for mode in ("enforce", "audit", "warn")},
    },
    "exemptions": {"namespaces": ["kube-system"], "runtimeClasses": [], "usernames": []},
}


def defaults(stack: StackSettings, role: str) -> Outline:
    def component(name: str) -> dict[str, str]:
        return {"image": f"registry.k8s.io/kube-{name}:{stack.cluster.kubernetes_version}"}

    machine = {
        "type": role,
        "token": GENERATED,
        "ca": _PAIR,
        "certSANs": [],
        "kubelet": {
            "image": f"ghcr.io/siderolabs/kubelet:{stack.cluster.kubernetes_version}",
            "defaultRuntimeSeccompProfileEnabled": True,
            "disableManifestsDirectory": True,
        },
        "install": {
            "disk": "/dev/sda",
            "image": GENERATED,
            "wipe": False,
            "grubUseUKICmdline": True,
        },
        "features": {
            "diskQuotaSupport": True,
            "kubePrism": {"enabled": True, "port": 7445},
            "hostDNS": {"enabled": True, "forwardKubeDNSToHost": True},
        },
    }
    cluster = {
        **dict.fromkeys(("id", "secret", "token"), GENERATED),
        "ca": _PAIR,
        "controlPlane": {"endpoint": stack.site.api_endpoint(stack)},
        "clusterName": stack.name,
        "network": {
            "dnsDomain": "cluster.local",
            "podSubnets": ["10.244.0.0/16"],
            "serviceSubnets": ["10.96.0.0/12"],
        },
        "discovery": {
            "enabled": True,
            "registries": {"kubernetes": {"disabled": True}, "service": {}},
        },
    }
    shared = {
        "version": "v1alpha1",
        "debug": False,
        "persist": True,
        "machine": machine,
        "cluster": cluster,
        "HostnameConfig": talos_document("HostnameConfig", auto="stable"),
    }
    if role == "worker":
        return shared
    audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]}
    control_plane = {
        "secretboxEncryptionSecret": GENERATED,
        "aggregatorCA": _PAIR,
        "serviceAccount": {"key": GENERATED},
        "apiServer": {
            **component("apiserver"),
            "admissionControl": [{"name": "PodSecurity", "configuration": _POD_SECURITY}],
            "auditPolicy": audit,
        },
        "controllerManager": component("controller-manager"),
        "proxy": component("proxy"),
        "scheduler": component("scheduler"),
        "etcd": {"ca": _PAIR},
    }
    labels = {"nodeLabels": {NO_LOAD_BALANCERS: ""}}
    return merge(shared, {"machine": labels, "cluster": control_plane})
