"""The objects that operators would make for the custom resources that they are given."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from talos_stack.common.documents import Document, dig, load_all
from talos_stack.common.manifests import Ref, manifest

_REFLECT_TO = "reflector.v1.k8s.emberstack.com/reflection-auto-namespaces"
_GATEWAY_SERVICES = {"cilium": "cilium-gateway-{}", "istio": "{}-istio"}
_CONTROLLERS = {"io.cilium/gateway-controller": "cilium", "istio.io/gateway-controller": "istio"}
Find = Callable[[Ref], Document | None]


def status_for(document: Document) -> Document | None:
    """The status that the object's operator would report."""
    if Ref.of(document)[:2] != ("cert-manager.io/v1", "Certificate"):
        return None
    end = datetime.now(UTC) + timedelta(days=90)
    ready = {"type": "Ready", "status": "True", "message": "issued by the lab"}
    return {"conditions": [ready], "notAfter": f"{end:%Y-%m-%dT%H:%M:%SZ}"}


def made_for(document: Document, find: Find) -> Iterator[Document]:
    ref, spec = Ref.of(document), document.get("spec", {})

    def secret(name: str, *keys: str, namespace: str = ref.namespace) -> Document:
        data = dict.fromkeys(keys, "made by the lab")
        return manifest(Ref("v1", "Secret", name, namespace), stringData=data)

    def service(name: str, ports: list[int], **fields: object) -> Document:
        listed = [{"name": f"port-{port}", "port": port} for port in sorted(set(ports))]
        return manifest(Ref("v1", "Service", name, ref.namespace), spec={"ports": listed, **fields})

    match ref.api_version.partition("/")[0], ref.kind:
        case "cert-manager.io", "Certificate":
            copies = dig(spec, ("secretTemplate", "annotations", _REFLECT_TO), "").split(",")
            for namespace in filter(None, [ref.namespace, *copies]):
                yield secret(spec["secretName"], "tls.crt", "tls.key", namespace=namespace)
        case "gateway.networking.k8s.io", "Gateway":
            controller, settings = _controller_of(document, find)
            if controller in _GATEWAY_SERVICES:
                name = _GATEWAY_SERVICES[controller].format(ref.name)
                ports = [listener["port"] for listener in spec["listeners"]]
                made = service(name, ports, **{"type": "LoadBalancer", **settings})
                for key in ("labels", "annotations"):
                    made["metadata"][key] = dig(spec, ("infrastructure", key), {})
                yield made
        case "postgresql.cnpg.io", "Cluster":
            yield secret(f"{ref.name}-app", "dbname", "host", "password", "port", "username")
            yield service(f"{ref.name}-rw", [5432])
        case "ceph.rook.io", "CephCluster":
            if dig(spec, "dashboard.enabled"):
                usual = 8443 if dig(spec, "dashboard.ssl") else 7000
                yield service(
                    "rook-ceph-mgr-dashboard", [int(dig(spec, "dashboard.port") or usual)]
                )
        case "v1", "ConfigMap" if ref.name == "longhorn-storageclass":
            yield from load_all(document["data"]["storageclass.yaml"])
        case "longhorn.io", "RecurringJob":
            container = {"name": ref.name, "image": "longhornio/longhorn-manager"}
            pod = {"restartPolicy": "OnFailure", "containers": [container]}
            job = {"schedule": spec["cron"], "jobTemplate": {"spec": {"template": {"spec": pod}}}}
            yield manifest(Ref("batch/v1", "CronJob", ref.name, ref.namespace), spec=job)
        case "talos.dev", "ServiceAccount":
            yield secret(ref.name, "config")


def _controller_of(gateway: Document, find: Find) -> tuple[str, Document]:
    """Who runs a Gateway, and what its parameters add to the `spec` of its Service."""
    name = gateway["spec"]["gatewayClassName"]
    gateway_class = find(Ref(gateway["apiVersion"], "GatewayClass", name))
    controller = (
        _CONTROLLERS.get(gateway_class["spec"]["controllerName"], "") if gateway_class else name
    )
    if controller == "cilium" and (given := dig(gateway_class, "spec.parametersRef")):
        ref = Ref(f"{given['group']}/v2alpha1", given["kind"], given["name"], given["namespace"])
        settings = dict(dig(find(ref), "spec.service", {}))
        denies = settings.pop("loadBalancerSourceRangesPolicy", "Allow") != "Allow"
        return controller, settings | ({"loadBalancerSourceRanges": []} if denies else {})
    if controller == "istio" and (given := dig(gateway, "spec.infrastructure.parametersRef")):
        overlays = find(Ref("v1", given["kind"], given["name"], Ref.of(gateway).namespace))
        return controller, load_all(dig(overlays, "data.service", "spec: {}"))[0].get("spec", {})
    return controller, {}
