"""The cluster's DNS, which Talos would install."""

from support.real_nodes.node import dns_address
from talos_stack.common.manifests import Ref, manifest

DEPLOYMENT = Ref("apps/v1", "Deployment", "coredns", "kube-system")
_LABELS = {"k8s-app": "kube-dns"}
_RBAC = "rbac.authorization.k8s.io"
_COREFILE = """
.:53 {{
    errors
    ready
    kubernetes {domain} in-addr.arpa ip6.arpa
    forward . /etc/resolv.conf
}}
"""


def objects(configuration):
    def named(kind, name="coredns"):
        return Ref("v1", kind, name, DEPLOYMENT.namespace)

    container = {
        "name": "coredns",
        "image": "registry.k8s.io/coredns/coredns:v1.8.4",
        "args": ["-conf", "/etc/coredns/Corefile"],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns"}],
    }
    pod = {
        "dnsPolicy": "Default",
        "serviceAccountName": "coredns",
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "config", "configMap": {"name": "coredns"}}],
    }
    template = {"metadata": {"labels": _LABELS}, "spec": pod}
    ports = [{"name": name.lower(), "port": 53, "protocol": name} for name in ("UDP", "TCP")]
    corefile = _COREFILE.format(domain=configuration.get("cluster.network.dnsDomain"))
    return [
        manifest(named("ServiceAccount")),
        manifest(
            Ref(f"{_RBAC}/v1", "ClusterRoleBinding", "coredns"),
            roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": "view"},
            subjects=[{"kind": "ServiceAccount", "name": "coredns", "namespace": "kube-system"}],
        ),
        manifest(named("ConfigMap"), data={"Corefile": corefile}),
        manifest(DEPLOYMENT, spec={"selector": {"matchLabels": _LABELS}, "template": template}),
        manifest(
            named("Service", "kube-dns"),
            spec={"clusterIP": dns_address(configuration), "selector": _LABELS, "ports": ports},
        ),
    ]
