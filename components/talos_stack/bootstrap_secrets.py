"""Secrets that must exist before the workloads that read them."""

from collections.abc import Mapping
from dataclasses import dataclass

import pulumi

from talos_stack.common.documents import without_empty
from talos_stack.common.manifests import CHECKSUM, Ref, manifest
from talos_stack.runtime.component import Component, formerly
from talos_stack.runtime.objects import KubernetesObject
from talos_stack.runtime.secrets import Generated, checksum

SecretData = Mapping[str, Generated | pulumi.Input[str]]


@dataclass(frozen=True)
class BootstrapSecretsSettings:
    secrets: Mapping[str, SecretData]
    """Each Secret's keys and values, by `namespace/name`."""
    type: str | None = None
    """The type of each Secret. The default is `Opaque`."""


class BootstrapSecrets(Component):
    """Kubernetes Secrets whose values are given, or generated once."""

    values: dict[str, dict[str, pulumi.Output[str]]]

    def __init__(
        self,
        name: str,
        secrets: BootstrapSecretsSettings | Mapping[str, SecretData],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        if isinstance(secrets, Mapping):
            secrets = BootstrapSecretsSettings(secrets)
        for path in secrets.secrets:
            if path.count("/") != 1 or "" in path.split("/"):
                raise pulumi.RunError(
                    f"BootstrapSecrets {name}: `{path}` names no Secret. Fix: write namespace/name."
                )
        super().__init__("talos-stack:addons:BootstrapSecrets", name, opts)
        self._is_outermost = not (opts and isinstance(opts.parent, Component))
        self.values = {}
        for path, data in secrets.secrets.items():
            self.values[path] = {
                key: value.make(self.part(f"{path}/{key}"), self._child(f"{path}/{key}"))
                if isinstance(value, Generated)
                else pulumi.Output.secret(value)
                for key, value in data.items()
            }
            contents = pulumi.Output.secret(self.values[path])
            ref = Ref("v1", "Secret", *reversed(path.split("/")))
            document = manifest(ref, stringData=contents, **without_empty(type=secrets.type))
            KubernetesObject(document, self._child(path))
        self.register_outputs({"secrets": list(self.values)})

    @property
    def checksum(self) -> dict[str, pulumi.Output[str]]:
        """A pod annotation. When a value changes, it restarts the pods that read the value."""
        return {CHECKSUM: checksum(self.values)}

    def _child(self, name: str) -> pulumi.ResourceOptions:
        return formerly(name, self.part(name), self.after()) if self._is_outermost else self.after()
