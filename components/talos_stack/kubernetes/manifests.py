"""Naming and building Kubernetes objects as plain data."""

from typing import Any, NamedTuple

from talos_stack.documents import Document, present

CHECKSUM = "talos-stack/checksum"


class Ref(NamedTuple):
    api_version: str
    kind: str
    name: str = ""
    namespace: str = ""

    @classmethod
    def of(cls, manifest: Document) -> "Ref":
        metadata = manifest["metadata"]
        names = metadata["name"], metadata.get("namespace") or ""
        return cls(manifest["apiVersion"], manifest["kind"], *names)

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}"


def manifest(ref: Ref, **fields: Any) -> Document:
    """The object that `ref` names. `labels` and `annotations` go into its metadata."""
    metadata = present(
        name=ref.name,
        namespace=ref.namespace or None,
        labels=fields.pop("labels", None),
        annotations=fields.pop("annotations", None),
    )
    return {"apiVersion": ref.api_version, "kind": ref.kind, "metadata": metadata, **fields}


def pod_security_labels(level: str) -> dict[str, str]:
    return {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn", "audit")}
