"""What an object or a set of Helm values names, and whether it exists."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig, mappings_in
from talos_stack.common.manifests import Ref

_GATEWAY_API = "gateway.networking.k8s.io/v1"
# Where the controllers of these cluster-wide kinds look for Secrets.
_HOMES = {"ClusterIssuer": "cert-manager", "CiliumBGPPeerConfig": "kube-system"}
_API_VERSIONS = {
    "ClusterIssuer": "cert-manager.io/v1",
    "Gateway": _GATEWAY_API,
    "GitRepository": "source.toolkit.fluxcd.io/v1",
    "StorageClass": "storage.k8s.io/v1",
}
_KINDS = {
    "authSecretRef": "Secret",
    "backendRefs": "Service",
    "certificateRefs": "Secret",
    "configMap": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "configMapRef": "ConfigMap",
    "configMaps": "ConfigMap",
    "existingSecret": "Secret",
    "issuerRef": "Issuer",
    "parentRefs": "Gateway",
    "passwordSecret": "Secret",
    "persistentVolumeClaim": "PersistentVolumeClaim",
    "secret": "Secret",
    "secrets": "Secret",
    "secretKeyRef": "Secret",
    "secretRef": "Secret",
    "sourceRef": "GitRepository",
    "substituteFrom": "ConfigMap",
    "tsigSecretSecretRef": "Secret",
    "apiTokenSecretRef": "Secret",
}
_BY_BARE_NAME = ("authSecretRef", "configMaps", "existingSecret", "secrets")


class Reference(NamedTuple):
    target: Ref
    part: str | int | None
    """A key, a port or a listener of the target."""
    field: str

    @property
    def is_needed_at_start(self) -> bool:
        """A certificate, unlike other Secrets, may be issued later."""
        return self.target.kind in ("Secret", "ConfigMap") and self.field != "certificateRefs"

    def problem(self, api: KubernetesApi) -> str | None:
        if (document := api.find(self.target)) is None:
            return f"names {self.target}, which does not exist"
        parts = [
            *document.get("data", ()),
            *(port["port"] for port in dig(document, "spec.ports", ())),
            *(listener["name"] for listener in dig(document, "spec.listeners", ())),
        ]
        if self.part is not None and self.part not in parts:
            return f"names `{self.part}` of {self.target}, which has only {parts}"
        return None


def references(content: Document, namespace: str) -> Iterator[Reference]:
    namespace = _HOMES.get(str(content.get("kind")), namespace)
    for mapping in mappings_in(content):
        for field in mapping.keys() & _KINDS.keys():
            value = mapping[field]
            for entry in value if isinstance(value, list) else [value]:
                if reference := _read(field, entry, namespace):
                    yield reference


def _read(field: str, entry: Any, namespace: str) -> Reference | None:
    if isinstance(entry, str) and field in _BY_BARE_NAME:
        entry = {"name": entry}
    if not isinstance(entry, dict) or entry.get("optional") or entry.get("create"):
        return None
    name = entry.get("name") or entry.get("secretName") or entry.get("claimName")
    kind = entry.get("kind", _KINDS[field])
    target = Ref(_API_VERSIONS.get(kind, "v1"), kind, name or "", entry.get("namespace", namespace))
    part = entry.get("key") or entry.get("sectionName") or entry.get("port")
    return Reference(target, part, field) if name else None
