"""A Cloudflare Tunnel, through which the public Gateway is reached with no open port."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from typing import Any
from uuid import UUID

from talos_stack.addons.base import WorkloadAddon
from talos_stack.addons.cert_manager import CertManager
from talos_stack.addons.challenges import challenge_for
from talos_stack.addons.install import Install, Object, Secrets
from talos_stack.addons.routes import GATEWAY, has_own_certificate, service_of
from talos_stack.addons.workloads import RESTRICTED, digest, spread, workload
from talos_stack.common.documents import Document, dump
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest
from talos_stack.references import Computed, secret_of
from talos_stack.settings.addresses import INGRESS
from talos_stack.settings.base import Secret
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Image
from talos_stack.settings.problems import NO_VALUE, Problem, join_names
from talos_stack.settings.stack import StackSettings

IMAGE = Image("docker.io/cloudflare/cloudflared", "2026.8.2")
NAMESPACE = "cloudflare-tunnel"
TOKEN = "cloudflareTunnelToken"
_NAME = "cloudflared"
_FOLDER = "/etc/cloudflared"
_METRICS_PORT = 2000
_PURPOSE = "what `cloudflared tunnel token NAME` prints"
_EXAMPLE = {"a": "0" * 32, "s": b64encode(bytes(32)).decode(), "t": str(UUID(int=1, version=4))}


class CloudflareTunnel(WorkloadAddon):
    """Routes the public hosts through a tunnel that you made with `cloudflared tunnel create`.

    It takes the secret `cloudflareTunnelToken`. Its main object is its Deployment.
    """

    pins = (("version", IMAGE),)

    def needs(self, stack: StackSettings) -> Needs:
        example = b64encode(json.dumps(_EXAMPLE).encode()).decode()
        return Needs(
            after=("gateway", "metadataShield"),
            domain=True,
            namespaces={NAMESPACE: "restricted"},
            secrets=(Secret(TOKEN, _PURPOSE, example=example, parse=name_of_tunnel),),
            aliases={INGRESS: Computed(name_of_tunnel, secret_of(TOKEN))},
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        key = "addons.cloudflareTunnel"
        if not stack.has_gateway:
            fix = "add site.loadBalancerRange and, without Cilium, addons.istio."
            yield Problem(key, NO_VALUE, "leads to the Gateway, and the stack has none", fix)
        if "tunneld" in stack.addons:
            what = "would hide from addons.tunneld who its clients are, and carries no WireGuard"
            yield Problem(key, NO_VALUE, what, "keep one of the two.")
        if not stack.dns:
            return
        if stack.dns.provider not in ("cloudflare", "manual"):
            what = f"cannot point a name at {key}, which only a zone at Cloudflare can"
            fix = "use `cloudflare`, or `manual` and make the records at Cloudflare yourself."
            yield Problem("dns.provider", stack.dns.provider, what, fix)
        zone = stack.dns.zone_name
        names = (
            stack.name_of(endpoint.host)
            for endpoint in stack.endpoints.values()
            if not endpoint.private
        )
        if deep := [name for name in names if name.partition(".")[2].endswith(f".{zone}")]:
            what = (
                f"serves {join_names(deep)}, and Cloudflare's free certificate covers only {zone} "
                f"and *.{zone}, so browsers will refuse the connection"
            )
            fix = f"order an advanced certificate at Cloudflare, or make {zone} the dns.domain."
            yield Problem(key, NO_VALUE, what, fix, warning=True)

    def install(self, stack: StackSettings) -> Install:
        secrets = Secrets({f"{NAMESPACE}/{_NAME}": {"TUNNEL_TOKEN": secret_of(TOKEN)}})
        text = dump({"metrics": f"0.0.0.0:{_METRICS_PORT}", "ingress": list(rules(stack))})
        ref = Ref("v1", "ConfigMap", _NAME, NAMESPACE)
        config = Object(manifest(ref, data={"config.yaml": text}))
        annotations = {**secrets.checksum, "talos-stack/config": digest(text)}
        return Install(Object(deployment(self, stack, annotations), after=[secrets, config]))


def name_of_tunnel(token: str) -> str:
    """A token is JSON in base64, with the tunnel's ID as `t`."""
    try:
        identity = UUID(str(json.loads(b64decode(token.strip(), validate=True))["t"]))
    except (ValueError, KeyError, TypeError):
        raise StackError(f"The secret {TOKEN} is not {_PURPOSE}. Fix: set it to that.") from None
    return f"{identity}.cfargotunnel.com"


def rules(stack: StackSettings) -> Iterator[Document]:
    """The tunnel's ingress rules. The first match wins, and none leads to the private Gateway."""
    service, issuer = service_of(stack, GATEWAY), stack.addon(CertManager)
    origin = f"{service.name}.{service.namespace}.svc"

    def rule(name: str, is_proven: bool) -> Document:
        if not issuer:
            return {"hostname": name, "service": f"http://{origin}:80"}
        # The Gateway chooses its certificate by this name.
        tls: Document = {"originServerName": name.replace("*", "any")}
        if issuer.staging or not is_proven:
            tls["noTLSVerify"] = True
        return {"hostname": name, "service": f"https://{origin}:443", "originRequest": tls}

    for endpoint in stack.endpoints.values():
        if not endpoint.private and (
            endpoint.host.endswith(".") or has_own_certificate(stack, endpoint.host)
        ):
            yield rule(stack.name_of(endpoint.host), challenge_for(stack, endpoint) is not None)
    if not has_own_certificate(stack, "*"):
        yield rule(stack.name_of("*"), is_proven=True)
    yield {"service": "http_status:404"}


def deployment(
    settings: CloudflareTunnel, stack: StackSettings, annotations: Mapping[str, Any]
) -> Document:
    container = {
        "name": _NAME,
        "image": str(IMAGE.at(settings.version)),
        "args": ["tunnel", "--config", f"{_FOLDER}/config.yaml", "run"],
        "envFrom": [{"secretRef": {"name": _NAME}}],
        "volumeMounts": [{"name": "config", "mountPath": _FOLDER, "readOnly": True}],
        # cloudflared is ready once it has a connection to Cloudflare.
        "readinessProbe": {"httpGet": {"path": "/ready", "port": _METRICS_PORT}},
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        "securityContext": RESTRICTED | {"runAsUser": 65532, "readOnlyRootFilesystem": True},
    }
    pod = {
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [{"name": "config", "configMap": {"name": _NAME}}],
    }
    return workload(
        "Deployment", _NAME, NAMESPACE, pod, annotations, settings.values, replicas=spread(stack)
    )
