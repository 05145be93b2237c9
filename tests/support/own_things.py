"""Charts and manifests as users write them, beside a stack file."""

from talos_stack.common.documents import dump
from talos_stack.common.manifests import Ref, manifest

VOLUME = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def claim(name, namespace=""):
    return Ref("v1", "PersistentVolumeClaim", name, namespace)


def config_map(name, namespace=""):
    return Ref("v1", "ConfigMap", name, namespace)


def bare(ref, **fields):
    """As text, with no namespace."""
    return dump(manifest(ref._replace(namespace=""), **fields))


def definition(kind, schema=_ANYTHING):
    """The CRD of the kind of this `Ref`."""
    group, version = kind.api_version.split("/")
    names = {"kind": kind.kind, "plural": f"{kind.kind.lower()}s"}
    served = {"name": version, "served": True, "storage": True}
    versions = [served | {"schema": {"openAPIV3Schema": schema}}]
    ref = Ref("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{names['plural']}.{group}")
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
    return manifest(ref, spec=spec)


def chart(name, *templates, version="0.1.0"):
    return {
        f"{name}/Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: {version}\n",
        f"{name}/templates/all.yaml": "\n---\n".join(templates),
    }


def unless(value, template):
    return f"{{{{ if not .Values.{value} }}}}\n{template}\n{{{{ end }}}}"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def exists(lab, ref):
    """The lab runs no controller that would finish the deletion of a claim."""
    live = lab.cluster.api.find(ref)
    return bool(live) and "deletionTimestamp" not in live["metadata"]
