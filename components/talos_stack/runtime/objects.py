"""Manifests as resources of `pulumi-kubernetes`."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import get_args
from weakref import WeakKeyDictionary

import pulumi

from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref, manifest, pod_security_labels
from talos_stack.runtime.component import formerly, part
from talos_stack.settings.needs import PodSecurity

_PLUGIN_VERSION = version("pulumi-kubernetes")
_NAMESPACES: WeakKeyDictionary[pulumi.Resource, dict[str, "Namespace"]] = WeakKeyDictionary()


class KubernetesObject(pulumi.CustomResource):
    """One object of any kind, registered as the SDK's class for that kind would register it.

    Values inside may be Outputs. It waits for its namespace, where that is one of ours.
    """

    def __init__(
        self,
        document: Document,
        opts: pulumi.ResourceOptions | None = None,
        patch: bool = False,
        name: str | None = None,
    ) -> None:
        ref = Ref.of(document)
        group = ref.api_version if "/" in ref.api_version else f"core/{ref.api_version}"
        namespace = Namespace.find(ref.namespace, opts)
        defaults = pulumi.ResourceOptions(
            version=_PLUGIN_VERSION,
            additional_secret_outputs=["data", "stringData"] if ref.kind == "Secret" else None,
            depends_on=[namespace] if namespace else None,
        )
        super().__init__(
            f"kubernetes:{group}:{ref.kind}{'Patch' if patch else ''}",
            name or part(opts, "/".join(filter(None, (ref.namespace, ref.name)))),
            dict(document),
            pulumi.ResourceOptions.merge(defaults, opts),
        )


class Namespace(KubernetesObject):
    """A namespace at the strictest PodSecurity level that admits everything in it.

    It is a patch. One that exists needs no import, one that does not is made, and none is ever
    deleted along with the volumes in it.
    """

    def __init__(
        self,
        name: str,
        level: PodSecurity | None,
        opts: pulumi.ResourceOptions | None = None,
        resource_name: str | None = None,
    ) -> None:
        self._namespace, self._levels = name, [level] if level else []
        self._registered: PodSecurity | None = None
        provider = provider_of(opts)
        if resource_name is None:
            # Each cluster has a provider of its own, and may have a namespace of this name.
            resource_name = f"{provider.pulumi_resource_name}-{name}" if provider else name
            opts = formerly(name, resource_name, opts)
        document = manifest(Ref("v1", "Namespace", name), labels=self._labels())
        super().__init__(document, opts, patch=True, name=resource_name)
        _namespaces_of(opts)[name] = self

    @staticmethod
    def find(name: str, opts: pulumi.ResourceOptions | None) -> "Namespace | None":
        """The namespace of this name that the program has declared in the cluster of `opts`."""
        return _namespaces_of(opts).get(name)

    def admit(self, level: PodSecurity) -> None:
        self._levels.append(level)
        if self._registered not in (None, self._level):
            raise pulumi.RunError(
                f"The namespace {self._namespace} is already {self._registered}, and a release "
                f"asks for {level}. Fix: give that level to the first release in the namespace."
            )

    @property
    def _level(self) -> PodSecurity:
        return max(self._levels or ["baseline"], key=get_args(PodSecurity).index)

    async def _labels(self) -> dict[str, str]:
        """Pulumi awaits this once the program has declared its resources."""
        self._registered = self._level
        return pod_security_labels(self._level)


def provider_of(opts: pulumi.ResourceOptions | None) -> pulumi.ProviderResource | None:
    opts = opts or pulumi.ResourceOptions()
    listed = opts.providers.values() if isinstance(opts.providers, Mapping) else opts.providers
    inherited = opts.parent.get_provider("kubernetes:core/v1:Namespace") if opts.parent else None
    candidates = (opts.provider, *(listed or ()), inherited)
    return next(
        (provider for provider in candidates if provider and provider.package == "kubernetes"), None
    )


def _namespaces_of(opts: pulumi.ResourceOptions | None) -> dict[str, Namespace]:
    owner = provider_of(opts) or pulumi.runtime.get_root_resource()
    return _NAMESPACES.setdefault(owner, {}) if owner else {}
