"""The control plane's pods, as Talos renders them from a configuration."""

from collections.abc import Mapping
from dataclasses import dataclass

from talos_stack.common.documents import Document
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.workspace import Workspace

API_SERVER = "kube-apiserver"
_SECTIONS = {
    API_SERVER: "apiServer",
    "kube-controller-manager": "controllerManager",
    "kube-scheduler": "scheduler",
}
# These keys reach a pod as files. Every other key of its section is part of the pod itself.
_FILES = ("admissionControl", "auditPolicy", "authorizationConfig", "config")
_SECRETS = ("certSANs",)


@dataclass(frozen=True)
class StaticPod:
    name: str
    section: Document
    sources: Mapping[str, object]
    """The data behind each version. A version goes up when its data changes."""
    versions: Mapping[str, int]

    @property
    def manifest(self) -> Document:
        annotations = {
            f"talos.dev/{key}-version": str(number) for key, number in self.versions.items()
        }
        labels = {"tier": "control-plane", "k8s-app": self.name, "component": self.name}
        metadata = {"name": self.name, "namespace": "kube-system"}
        container = {
            "name": self.name,
            "image": self.section.get("image", self.name),
            "command": [f"/usr/local/bin/{self.name}", *self.flags],
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata | {"annotations": annotations, "labels": labels},
            "spec": {"containers": [container]},
        }

    @property
    def flags(self) -> list[str]:
        return [
            f"--{name}={value}"
            for name, given in sorted(self.section.get("extraArgs", {}).items())
            for value in (given if isinstance(given, list) else [given])
        ]

    def crash(self, workspace: Workspace) -> str | None:
        """The error that the real program gives for these flags, if the lab has the program."""
        # Feature gates come and go with each release, and the lab has only one.
        flags = [flag for flag in self.flags if not flag.startswith("--feature-gates=")]
        try:
            if flags and self.name in workspace.programs:
                workspace.run(self.name, "--version", *flags)
        except Refusal as refusal:
            return str(refusal).rpartition("\n")[2]
        return None


def rendered(configuration: Configuration, before: Mapping[str, StaticPod]) -> dict[str, StaticPod]:
    """Renders the pods. Versions start at 1 on each boot, and rise when their data changes."""
    sections = {name: configuration.get(f"cluster.{key}", {}) for name, key in _SECTIONS.items()}
    shared = {
        "secrets": [
            *(sections[API_SERVER].get(key) for key in _SECRETS),
            configuration.kubernetes_trust,
        ],
        "config-file": [section.get(key) for section in sections.values() for key in _FILES],
    }
    pods = {}
    for name, section in sections.items():
        if configuration.get(f"machine.controlPlane.{_SECTIONS[name]}.disabled"):
            continue
        own = {key: value for key, value in section.items() if key not in (*_FILES, *_SECRETS)}
        sources: Document = {"config": own, **shared}
        if name != API_SERVER:
            del sources["config-file"]
        old = before.get(name)
        versions = {
            key: old.versions[key] + (old.sources[key] != source) if old else 1
            for key, source in sources.items()
        }
        pods[name] = StaticPod(name, section, sources, versions)
    return pods
