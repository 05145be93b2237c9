"""Cloudflare Tunnels, as cloudflared would read its Deployment."""

import json
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from talos_stack.common.documents import Document, dig, load_all
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.kubernetes.lab_cluster import LabCluster


@dataclass(frozen=True)
class Tunnel:
    cluster: LabCluster
    name: str
    """What a record must point at."""
    rules: list[Document]

    def problems(self, host: str, gateway: Document) -> Iterator[str]:
        """Why a request for the host would not get to this Gateway's listener for it."""
        rule = next(rule for rule in self.rules if _fits(rule.get("hostname"), host))
        origin = urlsplit(rule["service"])
        if not origin.hostname:
            yield f"the tunnel answers {host} with {rule['service']}"
            return
        service = self.cluster.api.get(Ref("v1", "Service", *origin.hostname.split(".")[:2]))
        wanted = dig(gateway, "spec.infrastructure.labels")
        if not service or dig(service, "metadata.labels") != wanted:
            yield f"the tunnel leads {host} to {origin.hostname}, and not to {Ref.of(gateway)}"
        server_name = dig(rule, "originRequest.originServerName", origin.hostname)
        listeners = [
            listener for listener in gateway["spec"]["listeners"] if listener["port"] == origin.port
        ]

        def listener_for(name: str) -> Document | None:
            fitting = (listener for listener in listeners if _fits(listener.get("hostname"), name))
            return max(
                fitting, key=lambda listener: len(listener.get("hostname", "")), default=None
            )

        listener = listener_for(server_name if origin.scheme == "https" else host)
        if not listener or listener != listener_for(host):
            yield f"the tunnel does not reach the listener for {host} at {rule['service']}"


def tunnel_of(cluster: LabCluster) -> Tunnel | None:
    """The stack's own tunnel. A tunnel from a user's chart or manifest is ignored."""
    ref = Ref("apps/v1", "Deployment", "cloudflared", "cloudflare-tunnel")
    if not (deployment := cluster.api.get(ref)):
        return None
    pod = deployment["spec"]["template"]["spec"]

    def data(kind: str, name: str) -> Document:
        return dict(dig(cluster.api.get(Ref("v1", kind, name, ref.namespace)), "data", {}))

    secret = data("Secret", pod["containers"][0]["envFrom"][0]["secretRef"]["name"])
    token = json.loads(b64decode(b64decode(secret["TUNNEL_TOKEN"])))
    (config,) = load_all(data("ConfigMap", pod["volumes"][0]["configMap"]["name"])["config.yaml"])
    return Tunnel(cluster, f"{token['t']}.cfargotunnel.com", config["ingress"])


def _fits(pattern: str | None, host: str) -> bool:
    if pattern and pattern.startswith("*."):
        return host.endswith(pattern[1:])
    return pattern in (None, host)
