"""Whether a running cluster is the one that the stack file describes, before it is taken over."""

from collections.abc import Iterator
from ipaddress import ip_network

from talos_stack.documents import dig, load_all
from talos_stack.kubernetes.api import KubernetesApi
from talos_stack.kubernetes.manifests import Ref
from talos_stack.kubernetes.nodes import Nodes
from talos_stack.talos.listing import Listing
from talos_stack.talos.talosctl import Talosctl


def mismatches(intent: Listing) -> Iterator[str]:
    talosctl, wanted = Talosctl(intent.props["talosconfig"]), intent.props["adopt"]
    kubeconfig = talosctl.run(intent.control_planes[0].address, "kubeconfig", "-").stdout
    (cluster,) = load_all(kubeconfig)[0]["clusters"]
    with KubernetesApi(kubeconfig) as api:
        nodes = Nodes(api).every()
        api_service = dig(api.get(Ref("v1", "Service", "kubernetes", "default")), "spec.clusterIP")
        has_flannel = api.get(Ref("apps/v1", "DaemonSet", "kube-flannel", "kube-system"))

    fixed = wanted["fixed"]
    facts = [
        ("cluster.name", fixed["cluster.name"], cluster["name"]),
        ("the API's address", intent.props["endpoint"], cluster["cluster"]["server"]),
        ("the nodes", ", ".join(sorted(intent.nodes)), ", ".join(sorted(nodes))),
        ("addons.flannel", fixed["addons.flannel"], "on" if has_flannel else "off"),
    ]
    for name, node in intent.nodes.items():
        facts.append(
            ("cluster.talosVersion", wanted["talosVersion"], talosctl.version(node.address))
        )
        kubelet = dig(nodes, (name, "status", "nodeInfo", "kubeletVersion"))
        facts.append(("cluster.kubernetesVersion", wanted["kubernetesVersion"], kubelet))
    in_use = [("cluster.serviceCidr", api_service)]
    in_use += [("cluster.podCidr", dig(node, "spec.podCIDR")) for node in nodes.values()]
    for key, used in in_use:
        if used and not any(
            ip_network(used).overlaps(ip_network(one)) for one in fixed[key].split(", ")
        ):
            facts.append((key, fixed[key], used))
    for key, ours, theirs in dict.fromkeys(facts):
        if theirs and ours != str(theirs):
            yield f"{key}: the stack file has {ours}, and the running cluster has {theirs}."
