"""Naming and building Kubernetes objects as plain data."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from talos_stack.common.documents import Document, dig, without_empty

CHECKSUM = "talos-stack/checksum"
CRD = "CustomResourceDefinition"
# Deleting one of these would also delete data, or objects that are not in the files.
NEVER_PRUNED = (CRD, "Namespace", "PersistentVolume", "PersistentVolumeClaim")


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

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """An object stays the same under every version of its API."""
        return self.group, self.kind, self.namespace, self.name

    @property
    def identities(self) -> set[tuple[str, str, str, str]]:
        """The object's possible identities. Only the API knows whether a kind is namespaced."""
        return {self.identity, self._replace(namespace="").identity}

    def within(self, namespace: str) -> "Ref":
        """Sets the namespace if there is none. The API ignores it for cluster-scoped kinds."""
        return self._replace(namespace=self.namespace or namespace)

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}"


def manifest(ref: Ref, **fields: Any) -> Document:
    """The object that `ref` names. `labels` and `annotations` go into its metadata."""
    metadata = without_empty(
        name=ref.name,
        namespace=ref.namespace or None,
        labels=fields.pop("labels", None),
        annotations=fields.pop("annotations", None),
    )
    return {"apiVersion": ref.api_version, "kind": ref.kind, "metadata": metadata, **fields}


def pod_security_labels(level: str) -> dict[str, str]:
    return {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn", "audit")}


def condition(document: Document | None, kind: str) -> Document:
    """The condition of that type in an object's status, or an empty one."""
    conditions = dig(document, "status.conditions", ())
    return next((entry for entry in conditions if entry["type"] == kind), {})


def served_kinds(definition: Document) -> list[Ref]:
    spec = definition["spec"]
    return [
        Ref(f"{spec['group']}/{version['name']}", spec["names"]["kind"])
        for version in spec["versions"]
        if version["served"]
    ]


def drops_claims_when_scaled(document: Document) -> bool:
    return bool(dig(document, "spec.persistentVolumeClaimRetentionPolicy.whenScaled") == "Delete")


def as_lines(refs: Iterable[Ref]) -> list[str]:
    """The form in which the state lists objects."""
    return [" ".join(ref) for ref in refs]


def from_lines(lines: Iterable[str] | None) -> tuple[Ref, ...]:
    """The inverse of `as_lines`. A name may contain spaces, as a Role's can."""
    fields = (line.split(" ") for line in lines or ())
    return tuple(
        Ref(api, kind, " ".join(name), namespace) for api, kind, *name, namespace in fields
    )
