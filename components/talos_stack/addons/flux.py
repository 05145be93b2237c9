"""Flux, syncing the user's repository."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal, cast
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field

from talos_stack.addons.base import Addon, ChartAddon
from talos_stack.addons.checks import Check, RunningCluster, fail_on
from talos_stack.addons.entries import keys_named, unknown_names
from talos_stack.addons.flux_handover import HELM_RELEASE, second_releases
from talos_stack.addons.health.sync import is_in_sync
from talos_stack.addons.install import (
    GeneratedSecret,
    Install,
    Object,
    Release,
    SecretData,
    Secrets,
)
from talos_stack.addons.workloads import digest, network_policy
from talos_stack.common.documents import Document, dump, without_empty
from talos_stack.common.manifests import Ref, manifest
from talos_stack.references import Computed, address_of, secret_of
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.base import Secret
from talos_stack.settings.needs import Endpoint, Needs
from talos_stack.settings.pins import Chart
from talos_stack.settings.problems import NO_VALUE, Invalid, Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Many, Text, Word, from_text, matching

NAMESPACE = "flux-system"
HOOK = Endpoint(
    "flux", "flux-hook", ServiceRef(NAMESPACE, "webhook-receiver"), 80, "machines", optional=True
)
_SYNC = "flux-system"
_RECEIVER = "flux-receiver"
_LOGIN = "flux-git"
_AGE_KEY = "sops-age"
_VARIABLES = "cluster-settings"
_SOURCE = {"kind": "GitRepository", "name": _SYNC}
_AGE_SECRET = Secret(
    "fluxSopsAgeKey",
    "a private key as `age-keygen` writes it",
    pattern=r"(?s).*AGE-SECRET-KEY-.+",
    example="AGE-SECRET-KEY-1{}",
)


def _repository(text: str) -> str:
    # Flux does not take the short form that Git hosts show.
    url = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", text)
    if re.fullmatch(r"(https?://|ssh://[\w.-]+@)[\w.-]+(:\d{1,5})?/[!-~]+", url, re.ASCII):
        return url
    fix = "write https://HOST/PATH or ssh://git@HOST/PATH. A token goes in the secret fluxToken."
    raise Invalid("is not a Git repository's address", fix)


def _lines(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [line for line in value.splitlines() if line.strip() and not line.startswith("#")]


HostKey = Annotated[
    str,
    matching(r"\S+ +\S+ +[ -~]+", "is not a host with its key", "paste what `ssh-keyscan` prints."),
]


class Flux(ChartAddon):
    """Syncs a Git repository, at once when its webhook calls `flux-hook.`.

    A private repository takes the secret `fluxToken` over HTTPS, or `fluxSshKey` over SSH.
    """

    chart = Chart("flux2", "2.18.3", "https://fluxcd-community.github.io/helm-charts")

    repository: Annotated[str, from_text(_repository)] = Field(
        examples=["https://github.com/example/fleet"]
    )
    """The repository."""
    branch: Word = "main"
    """The branch."""
    path: Text = "."
    """The folder to apply."""
    username: Word = "git"
    """The user name that goes with `fluxToken`."""
    known_hosts: Annotated[Many[HostKey], BeforeValidator(_lines)] = ()
    """For SSH: the lines that `ssh-keyscan HOST` prints."""
    receiver: Literal["github", "gitlab", "bitbucket", "generic"] | None = None
    """Who calls the webhook. The default follows from the repository's host."""
    sops: bool = False
    """Lets Flux decrypt the repository's secrets, with the secret `fluxSopsAgeKey`."""
    substitute: bool = False
    """Has Flux replace `${DOMAIN}` and the other variables in the repository's manifests. It then
    also empties any other `${NAME}` in them, and turns `$$` into `$`."""
    takes_over: Many[Word] = ()
    """Add-ons and releases that the stack installs once, and then neither changes nor removes."""

    @property
    def over_ssh(self) -> bool:
        return self.repository.startswith("ssh:")

    @property
    def receiver_type(self) -> str:
        hosts = {"github.com": "github", "gitlab.com": "gitlab"}
        return self.receiver or hosts.get(urlsplit(self.repository).hostname or "", "generic")

    def needs(self, stack: StackSettings) -> Needs:
        login = Secret("fluxToken", "a token that reads the repository", required=False)
        if self.over_ssh:
            login = Secret(
                "fluxSshKey",
                "a private SSH key that reads the repository",
                pattern=r"(?s)\s*-----BEGIN .*PRIVATE KEY-----.*",
                example="-----BEGIN OPENSSH PRIVATE KEY-----\n{}",
            )
        token = Secret("fluxReceiverToken", "the webhook's token", required=False)
        taken = (key for name in self.takes_over for key in keys_named(stack, name, but=""))
        return Needs(
            after=("metadataShield",),
            namespaces={NAMESPACE: "restricted"},
            secrets=(login, token, *([_AGE_SECRET] if self.sops else ())),
            endpoints=(HOOK,),
            takes_over=tuple(taken),
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        if self.over_ssh and not self.known_hosts:
            fix = f"list the lines that `ssh-keyscan {urlsplit(self.repository).hostname}` prints."
            yield Problem("addons.flux.knownHosts", NO_VALUE, "is missing, and SSH needs it", fix)
        yield from unknown_names(stack, "addons.flux.takesOver", self.takes_over)

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        source, root = Ref.of(repository(self, False)), Ref.of(kustomization(self))
        yield Check("sync", lambda cluster: is_in_sync(cluster, source, root))
        if self.takes_over:
            yield Check("handover", partial(_takes_over_in_place, stack))

    def install(self, stack: StackSettings) -> Install:
        path = f"{NAMESPACE}/{_RECEIVER}"
        wanted: dict[str, SecretData] = {path: {"token": GeneratedSecret("fluxReceiverToken")}}
        if git_login := login(self, stack):
            wanted[f"{NAMESPACE}/{_LOGIN}"] = git_login
        if self.sops:
            # Flux recognizes an age key by the suffix of the entry's name.
            wanted[f"{NAMESPACE}/{_AGE_KEY}"] = {"age.agekey": secret_of(_AGE_SECRET.key)}
        secrets = Secrets(wanted)
        release = self.release(NAMESPACE, values(stack), after=[Object(fence())])
        source = Object(repository(self, git_login is not None), after=[release, secrets])

        credentials = {"fluxWebhookToken": (token := secrets.value(path, "token"))}
        if HOOK.name in stack.endpoints:
            credentials["fluxWebhookUrl"] = Computed(partial(webhook_url, stack), token)
        return Install(
            Object(kustomization(self), after=[source, Object(variables(stack))]),
            Object(receiver(self), after=[source]),
            credentials=credentials,
        )


def _takes_over_in_place(stack: StackSettings, cluster: RunningCluster) -> str:
    helm_releases = cluster.every(HELM_RELEASE)
    fail_on(
        fault
        for key in sorted(stack.handed_over)
        for step in cast(Addon, stack.platform[key]).install(stack).steps
        if isinstance(step, Release)
        for fault in second_releases(helm_releases, step.path, step.chart.name)
    )
    return "No HelmRelease installs a second copy of what the stack has left to Flux."


def _object(group: str, kind: str, name: str, **spec: object) -> Document:
    ref = Ref(f"{group}.toolkit.fluxcd.io/v1", kind, name, NAMESPACE)
    return manifest(ref, spec=without_empty(**spec))


def values(stack: StackSettings) -> Document:
    return {
        # Deleting the CRDs would delete every Kustomization, and hang on their finalizers.
        "crds": {"annotations": {"helm.sh/resource-policy": "keep"}},
        # The chart's policies admit only pods to the webhook, and Cilium's Gateway is not a pod.
        "policies": {"create": False},
        **without_empty(clusterDomain=stack.own_dns_domain),
    }


def fence() -> Document:
    """A NetworkPolicy, since the source controller serves every repository to anyone who asks."""
    webhook_and_metrics = [{"port": 9292}, {"port": 8080}]
    rules = [{"from": [{"podSelector": {}}]}, {"ports": webhook_and_metrics}]
    return network_policy("flux", NAMESPACE, {}, ingress=rules)


def login(settings: Flux, stack: StackSettings) -> SecretData | None:
    if settings.over_ssh:
        return {"identity": secret_of("fluxSshKey"), "known_hosts": "\n".join(settings.known_hosts)}
    if stack.has_secret("fluxToken"):
        return {"username": settings.username, "password": secret_of("fluxToken")}
    return None


def variables(stack: StackSettings) -> Document:
    data = without_empty(CLUSTER_NAME=stack.name, DOMAIN=stack.dns and stack.domain) | {
        f"{purpose.upper().replace('-', '_')}_ADDRESS": address_of(purpose)
        for purpose in stack.address_plan.purposes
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
    variables = {"kind": "ConfigMap", "name": _VARIABLES}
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
        postBuild={"substituteFrom": [variables]} if settings.substitute else None,
        decryption={"provider": "sops", "secretRef": {"name": _AGE_KEY}} if settings.sops else None,
        patches=list(skipping_bootstrap()),
    )


def skipping_bootstrap() -> Iterator[Document]:
    """Keeps Flux from applying what `flux bootstrap` wrote into the repository over our objects.

    Ours keep the name that the repository's other objects refer to. The copies are marked and not
    taken out, since Flux would prune what it has applied before, its own CRDs too.
    """

    def marked(policy: str, **target: str) -> Document:
        mark = {"kustomize.toolkit.fluxcd.io/ssa": policy}
        return {
            "patch": dump(manifest(Ref("v1", "Any", "any"), annotations=mark)),
            "target": target,
        }

    controllers = f"app.kubernetes.io/part-of=flux,app.kubernetes.io/instance={NAMESPACE}"
    yield marked("Ignore", labelSelector=controllers)
    # Flux applies nothing else until every ClusterRole and CRD exists, also one that it ignores.
    # The chart names its roles differently, and may lack a CRD of the repository's.
    yield marked("Override", kind="ClusterRole", labelSelector=controllers)
    yield marked("IfNotPresent", kind="CustomResourceDefinition", labelSelector=controllers)
    for kind in ("GitRepository", "Kustomization"):
        yield marked("Ignore", kind=kind, name=_SYNC, namespace=NAMESPACE)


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
    """Derives the URL as Flux's controller does, so that it is known on the first run."""
    return f"{stack.url_of(HOOK)}/hook/{digest(token + _RECEIVER + NAMESPACE)}"
