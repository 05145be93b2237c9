"""A pod on each node, and what pods must reach: each other, a Service and DNS."""

import random
import threading
from collections.abc import Callable, Iterator
from shlex import quote

from talos_stack.addons.checks import Check, Failed, Skipped, counted, fail_on
from talos_stack.cli.verify.causes import why_not_ready
from talos_stack.cli.verify.deadline import Deadline, Final
from talos_stack.cli.verify.scratch import LABEL, ScratchNamespace
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, condition, manifest
from talos_stack.common.waiting import NotYet
from talos_stack.settings.problems import join_names
from talos_stack.settings.stack import StackSettings

PER_POOL = 5
_PORT = 8080
# TCP sends this many bytes in packets of the largest size that the pod's link allows.
_LARGE = 256 * 1024
_SERVE = (
    f"cd /data && echo ok >small && head -c {_LARGE} /dev/zero >large && exec httpd -f -p {_PORT}"
)
# `reach` prints nothing if both downloads arrive. Otherwise it prints the target's name, and the
# download that failed.
_REACH = f"""
reach() {{
  if [ "$(timeout 5 wget -qO- "http://$2/small" 2>/dev/null)" != ok ]; then echo "$1 small"
  elif [ "$(timeout 8 wget -qO- "http://$2/large" 2>/dev/null | wc -c)" != {_LARGE} ]; then
    echo "$1 large"
  fi
}}
"""
_LOOK_UP = """
look_up() {
  timeout 6 nslookup -type="$2" "$1." 2>/dev/null | sed -n '/^Name:/,$p' | grep ^Address
}
"""


def sample(stack: StackSettings, nodes: list[Document]) -> list[str]:
    """The ready nodes, but only a random few of a large pool."""
    pool_of = {node.name: node.pool_name for node in stack.nodes}
    pools: dict[str | None, list[str]] = {}
    for node in nodes:
        if condition(node, "Ready").get("status") == "True":
            name = Ref.of(node).name
            pools.setdefault(pool_of.get(name), []).append(name)
    picked = (random.sample(names, min(PER_POOL, len(names))) for names in pools.values())
    return sorted(name for names in picked for name in names)


class Network:
    def __init__(
        self,
        stack: StackSettings,
        nodes: list[Document],
        scratch: ScratchNamespace,
        outside_name: str,
    ) -> None:
        self._stack, self._scratch, self._outside_name = stack, scratch, outside_name
        self._nodes, self._node_count = sample(stack, nodes), len(nodes)
        self._servers: dict[str, Ref] = {}
        self._service: Document = {}
        self._lock = threading.Lock()
        # A node that starts no pod must leave the others time for their checks.
        self._start_deadline = Deadline(scratch.deadline.seconds_left * 2 / 3)

    def checks(self) -> Iterator[Check]:
        yield Check("pods", lambda _: self._pods_start())
        yield Check("traffic between nodes", lambda _: self._nodes_reach_each_other())
        yield Check("Service", lambda _: self._service_is_reached())
        yield Check("cluster DNS", lambda _: self._service_is_resolved())
        yield Check("outside DNS", lambda _: self._outside_name_is_resolved())

    def _pods_start(self) -> str:
        def are_ready() -> None:
            pods = self._server_pods().values()
            if faults := [
                why_not_ready(self._scratch.api, pod) for pod in pods if _is_unready(pod)
            ]:
                raise NotYet(" ".join(f"The pod {fault}" for fault in faults[:5]))

        self._scratch.deadline.wait(are_ready)
        if len(self._nodes) < self._node_count:
            return (
                f"One runs on {len(self._nodes)} of {self._node_count}: {join_names(self._nodes)}."
            )
        return f"One runs on each of {counted(len(self._nodes), 'node')}."

    def _nodes_reach_each_other(self) -> str:
        servers = self._ready_servers()
        if len(servers) == 1:
            raise Skipped("Only one node runs pods.")

        def script(own: str) -> str:
            targets = (
                f"reach {node} {_with_port(entry['ip'])} &"
                for node, pod in servers.items()
                for entry in pod["status"]["podIPs"]
                if node != own
            )
            return "\n".join([_REACH, *targets, "wait"])

        lost: dict[str, list[str]] = {"small": [], "large": []}
        for node, output in self._on_each_node("traffic", script).items():
            for target, _, size in (line.partition(" ") for line in sorted(output.splitlines())):
                lost.get(size, []).append(f"{node} to {target}")
        if lost["small"]:
            raise Failed(
                f"Pods cannot connect from {join_names(lost['small'], 6)}. A firewall may block "
                "the pod "
                "network's tunnel port between these nodes, or a route to their pods is missing."
            )
        if lost["large"]:
            raise Failed(
                "Small packets pass and full-size ones are lost, from "
                f"{join_names(lost['large'], 6)}. "
                "The pod network's MTU is probably larger than the link between the nodes allows."
            )
        return f"Full-size packets pass both ways between {len(servers)} nodes."

    def _service_is_reached(self) -> str:
        self._ready_servers()
        target = _with_port(self._service["spec"]["clusterIP"])
        outputs = self._on_each_node("service", lambda _: f"{_REACH}\nreach service {target}")
        if failed := [node for node, output in outputs.items() if output.strip()]:
            proxy = "Cilium" if self._stack.cni == "cilium" else "kube-proxy"
            raise Failed(
                f"Pods on {join_names(failed)} get no whole answer from a Service. If traffic "
                f"between nodes passes, {proxy} is probably not working there."
            )
        return f"Pods on {counted(len(outputs), 'node')} reach it at its cluster address."

    def _service_is_resolved(self) -> str:
        self._ready_servers()
        ref, address = Ref.of(self._service), self._service["spec"]["clusterIP"]
        name = f"{ref.name}.{ref.namespace}.svc.{self._stack.cluster.dns_domain}"
        script = f"{_LOOK_UP}\nlook_up {quote(name)} {'aaaa' if ':' in address else 'a'} || true"
        outputs = self._on_each_node("dns", lambda _: script)
        if failed := [node for node, output in outputs.items() if address not in output.split()]:
            raise Failed(
                f"Pods on {join_names(failed)} cannot look up a Service. {self._dns_cause()}"
            )
        return f"Pods on {counted(len(outputs), 'node')} look up a Service by its name."

    def _dns_cause(self) -> str:
        slices = Ref("discovery.k8s.io/v1", "EndpointSlice", "", "kube-system")
        dns_slices = self._scratch.api.list(
            slices, labelSelector="kubernetes.io/service-name=kube-dns"
        )
        endpoints = [
            endpoint for dns_slice in dns_slices for endpoint in dns_slice.get("endpoints") or ()
        ]
        if any(dig(endpoint, "conditions.ready") for endpoint in endpoints):
            return "CoreDNS is ready, so pods may not reach it, or it may not reach the API."
        return "The Service kube-system/kube-dns has no ready pod, so CoreDNS is probably down."

    def _outside_name_is_resolved(self) -> str:
        name, domain = self._outside_name.removesuffix("."), self._stack.cluster.dns_domain
        # A pod's resolver tries each search domain first, and takes any answer that it gets there.
        script = f"""{_LOOK_UP}
            name={quote(name)}
            look_up "$name" a >/dev/null || {{ echo unresolved; exit; }}
            for suffix in $(sed -n 's/^search //p' /etc/resolv.conf); do
              case "$suffix" in *{quote(domain)}) continue;; esac
              if look_up "$name.$suffix" a >/dev/null; then echo "$suffix"; exit; fi
            done"""
        outputs = self._on_each_node("outside", lambda _: script)
        if failed := [node for node, output in outputs.items() if "unresolved" in output.split()]:
            raise Failed(
                f"Pods on {join_names(failed)} cannot look up {name}. If cluster DNS works, "
                "CoreDNS "
                "probably cannot reach the nodes' name servers. With no internet, give a name "
                "that they know with --outside-name."
            )
        fail_on(
            (
                f"Pods on {node} get the wrong address for {name}, since a wildcard record in "
                f"their search domain {output.strip()} answers first"
                for node, output in outputs.items()
                if output.strip()
            ),
            "Take that search domain out of the nodes' configuration or their DHCP server's.",
        )
        return f"Pods on {counted(len(outputs), 'node')} look up {name}."

    def _on_each_node(self, purpose: str, script: Callable[[str], str]) -> dict[str, str]:
        scratch, nodes = self._scratch, self._ready_servers()
        pods = {node: scratch.start(purpose, script(node), node) for node in nodes}
        return {node: scratch.output_of(pod) for node, pod in pods.items()}

    def _ready_servers(self) -> dict[str, Document]:
        """The ready server pods, by node. The check `pods` reports the nodes that lack one."""

        def settled() -> dict[str, Document]:
            pods = self._server_pods()
            ready = {node: pod for node, pod in pods.items() if not _is_unready(pod)}
            if len(ready) < len(pods) and (self._start_deadline.seconds_left or not ready):
                raise NotYet("It needs the pods of the check `pods`, and they have not started.")
            return ready

        return self._scratch.deadline.wait(settled)

    def _server_pods(self) -> dict[str, Document]:
        if not self._nodes:
            raise Final("No node is ready, so no pod can start.")
        scratch = self._scratch
        probe = {"httpGet": {"path": "/small", "port": _PORT}, "periodSeconds": 1}
        with self._lock:
            if not self._service:
                spec = {"selector": {LABEL: "server"}, "ports": [{"port": _PORT}]}
                self._service = scratch.create(manifest(scratch.ref("Service", "echo"), spec=spec))
            for node in set(self._nodes) - self._servers.keys():
                self._servers[node] = scratch.start("server", _SERVE, node, readinessProbe=probe)
        all_pods = Ref("v1", "Pod", "", scratch.name)
        pods = scratch.api.list(all_pods, labelSelector=f"{LABEL}=server")
        by_node = {pod["spec"]["nodeName"]: pod for pod in pods}
        if gone := sorted(set(self._nodes) - by_node.keys()):
            raise Final(
                f"The pod on {join_names(gone)} was deleted. The node may have been drained."
            )
        return {node: by_node[node] for node in self._nodes}


def _is_unready(pod: Document) -> bool:
    return condition(pod, "Ready").get("status") != "True"


def _with_port(address: str) -> str:
    return quote(f"[{address}]:{_PORT}" if ":" in address else f"{address}:{_PORT}")
