"""What Kubernetes itself reports: nodes, the platform's workloads and the reserved addresses."""

from collections.abc import Iterator
from functools import partial

from talos_stack.addons.checks import Check, RunningCluster, counted, fail_on
from talos_stack.cli.verify.causes import why_not_ready
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, condition
from talos_stack.common.namespaces import SYSTEM
from talos_stack.settings.stack import StackSettings

# For each kind, the fields that count its desired pods and its ready pods.
_WORKLOADS = {
    "Deployment": ("spec.replicas", "status.readyReplicas"),
    "StatefulSet": ("spec.replicas", "status.readyReplicas"),
    "DaemonSet": ("status.desiredNumberScheduled", "status.numberReady"),
}


def readiness_checks(stack: StackSettings, api: KubernetesApi) -> Iterator[Check]:
    yield Check("nodes", partial(_nodes_are_ready, stack), needs_pods=False)
    yield Check("workloads", lambda _: _workloads_are_ready(stack, api))
    if stack.address_plan.services:
        yield Check("addresses", partial(_addresses_are_held, stack))


def _nodes_are_ready(stack: StackSettings, cluster: RunningCluster) -> str:
    nodes = {Ref.of(node).name: node for node in cluster.every(Ref("v1", "Node"))}
    faults = [f"{node.name} has not registered" for node in stack.nodes if node.name not in nodes]
    for name, node in nodes.items():
        if (ready := condition(node, "Ready")).get("status") != "True":
            faults.append(f"{name} is not ready: {ready.get('message', 'it has not reported')}")
    fail_on(faults, "`talos-stack status` asks the machines why.")
    return f"{counted(len(nodes), 'node')} ready."


def _workloads_are_ready(stack: StackSettings, api: KubernetesApi) -> str:
    namespaces = {SYSTEM, *stack.namespaces}
    workloads = [
        workload
        for kind in _WORKLOADS
        for workload in api.list(Ref("apps/v1", kind))
        if Ref.of(workload).namespace in namespaces
    ]
    fail_on(fault for workload in workloads for fault in _workload_faults(api, workload))
    return f"{counted(len(workloads), 'workload')} ready in the stack's namespaces."


def _workload_faults(api: KubernetesApi, workload: Document) -> Iterator[str]:
    ref = Ref.of(workload)
    wanted, ready = (dig(workload, path, 0) for path in _WORKLOADS[ref.kind])
    if ready >= wanted:
        return
    labels = dig(workload, "spec.selector.matchLabels", {})
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    pods = api.list(Ref("v1", "Pod", "", ref.namespace), labelSelector=selector)
    unready = (pod for pod in pods if condition(pod, "Ready").get("status") != "True")
    if pod := next(unready, None):
        cause = f"The pod {Ref.of(pod).name} {why_not_ready(api, pod)}"
    else:
        cause = condition(workload, "ReplicaFailure").get("message", "")
    yield f"The {ref} has {ready} of {wanted} pods ready. {cause}".strip()


def _addresses_are_held(stack: StackSettings, cluster: RunningCluster) -> str:
    holders = {
        ingress.get("ip"): Ref.of(service)
        for service in cluster.every(Ref("v1", "Service"))
        for ingress in dig(service, "status.loadBalancer.ingress", ())
    }
    faults, services = [], stack.address_plan.services
    for purpose, service in services.items():
        address, ref = (
            cluster.address(purpose),
            Ref("v1", "Service", service.name, service.namespace),
        )
        live_service = cluster.find(ref)
        held = [entry.get("ip") for entry in dig(live_service, "status.loadBalancer.ingress", ())]
        # A load balancer that passes the PROXY protocol may be listed by its name alone.
        if address in held or (held and purpose in stack.address_plan.delegated):
            continue
        if live_service is None:
            cause = "it does not exist"
        elif address in holders:
            cause = f"the {holders[address]} has it"
        else:
            cause = f"`kubectl -n {ref.namespace} describe service {ref.name}` shows why"
        faults.append(f"The {ref} lacks the address {address} (`{purpose}`): {cause}")
    fail_on(faults)
    return f"Each reserved address is with its Service: {', '.join(services)}."
