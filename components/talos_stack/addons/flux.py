"""Flux, syncing the user's repository."""

from collections.abc import Mapping

import pulumi

from talos_stack import pins
from talos_stack.addons.bootstrap_secrets import SecretData
from talos_stack.addons.platform import Installation
from talos_stack.addons.workloads import digest, network_policy
from talos_stack.documents import Document, present
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.secrets import Secrets
from talos_stack.settings.addons.flux import HOOK, NAMESPACE, Flux
from talos_stack.settings.stack import StackSettings

_SYNC = "flux-system"
_RECEIVER = "flux-receiver"
_LOGIN = "flux-git"
_VARIABLES = "cluster-settings"
_SOURCE = {"kind": "GitRepository", "name": _SYNC}


def _object(group: str, kind: str, name: str, **spec: object) -> Document:
    ref = Ref(f"{group}.toolkit.fluxcd.io/v1", kind, name, NAMESPACE)
    return manifest(ref, spec=present(**spec))


def values() -> Document:
    return {
        # Deleting the CRDs would delete every Kustomization, and hang on their finalizers.
        "crds": {"annotations": {"helm.sh/resource-policy": "keep"}},
        # The chart's policies admit only pods to the webhook, and Cilium's Gateway is none.
        "policies": {"create": False},
    }


def fence() -> Document:
    """The source controller serves every repository to whoever asks."""
    webhook_and_metrics = [{"port": 9292}, {"port": 8080}]
    rules = [{"from": [{"podSelector": {}}]}, {"ports": webhook_and_metrics}]
    return network_policy("flux", NAMESPACE, {}, ingress=rules)


def login(settings: Flux, secrets: Secrets) -> SecretData | None:
    if settings.over_ssh:
        return {"identity": secrets["fluxSshKey"], "known_hosts": "\n".join(settings.known_hosts)}
    if "fluxToken" in secrets:
        return {"username": settings.username, "password": secrets["fluxToken"]}
    return None


def variables(stack: StackSettings, addresses: Mapping[str, pulumi.Input[str]]) -> Document:
    data = present(CLUSTER_NAME=stack.name, DOMAIN=stack.dns and stack.domain) | {
        f"{purpose.upper().replace('-', '_')}_ADDRESS": address
        for purpose, address in addresses.items()
    }
    return manifest(Ref("v1", "ConfigMap", _VARIABLES, NAMESPACE), data=data)


def repository(settings: Flux, is_private: bool) -> Document:
    return _object(
        "source",
        "GitRepository",
        _SYNC,
        url=settings.repository,
        ref={"branch": settings.branch},
        interval="5m",
        secretRef={"name": _LOGIN} if is_private else None,
    )


def kustomization(settings: Flux) -> Document:
    return _object(
        "kustomize",
        "Kustomization",
        _SYNC,
        sourceRef=_SOURCE,
        path=settings.path,
        interval="10m",
        retryInterval="1m",
        prune=True,
        # Taking Flux out of the stack must not take the user's workloads along.
        deletionPolicy="Orphan",
        postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": _VARIABLES}]},
    )


def receiver(settings: Flux) -> Document:
    return _object(
        "notification",
        "Receiver",
        _RECEIVER,
        type=settings.receiver_type,
        secretRef={"name": _RECEIVER},
        resources=[_SOURCE],
    )


def webhook_url(stack: StackSettings, token: str) -> str:
    """As the controller derives it, so that it is known on the first run."""
    return f"{stack.url_of(HOOK)}/hook/{digest(token + _RECEIVER + NAMESPACE)}"


def install(settings: Flux, addon: Installation) -> None:
    stack, path = addon.stack, f"{NAMESPACE}/{_RECEIVER}"
    wanted: dict[str, SecretData] = {path: {"token": addon.generated("fluxReceiverToken")}}
    if credentials := login(settings, addon.outside.secrets):
        wanted[f"{NAMESPACE}/{_LOGIN}"] = credentials
    secrets = addon.secrets(wanted)
    release = addon.release(
        pins.FLUX,
        NAMESPACE,
        values() | present(clusterDomain=stack.own_dns_domain),
        settings,
        addon.apply(fence()),
    )
    source = addon.apply(repository(settings, credentials is not None), release, secrets)
    substitutions = addon.apply(variables(stack, addon.outside.addresses))
    addon.apply(kustomization(settings), source, substitutions)
    addon.apply(receiver(settings), source)

    token = secrets.values[path]["token"]
    addon.credentials["fluxWebhookToken"] = token
    if HOOK.name in stack.endpoints:
        addon.credentials["fluxWebhookUrl"] = token.apply(lambda text: webhook_url(stack, text))
