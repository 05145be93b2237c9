"""Authentik's settings, and what it installs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from ipaddress import ip_network
from typing import Any

from talos_stack.addons.authentik.blueprint import GitHubLogin, blueprint
from talos_stack.addons.authentik.kubernetes import (
    CLIENT,
    KEY,
    KubernetesLogin,
    trust,
    user_kubeconfig,
)
from talos_stack.addons.base import DataAddon, Quantity
from talos_stack.addons.cert_manager import CertManager
from talos_stack.addons.cloud_native_pg import database, only_for
from talos_stack.addons.install import GeneratedSecret, Install, Object, Secrets
from talos_stack.addons.routes import SSO
from talos_stack.addons.workloads import RESTRICTED, labels_of, spread
from talos_stack.common.documents import Document
from talos_stack.references import Computed, fact, secret_of
from talos_stack.settings.base import Secret
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Chart
from talos_stack.settings.problems import NO_VALUE, Problem, suggest
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Many, Word

NAMESPACE = SSO.service.namespace
# Each variable of the Secret `authentik-env`, with the secret that overrides it.
GENERATED = {
    "AUTHENTIK_BOOTSTRAP_PASSWORD": "authentikBootstrapPassword",
    "AUTHENTIK_BOOTSTRAP_TOKEN": "authentikBootstrapToken",
    "AUTHENTIK_SECRET_KEY": "authentikSecretKey",
}
_DATABASE = "authentik-db"
_ENVIRONMENT = "authentik-env"
_BLUEPRINTS = "authentik-blueprints"
_BLUEPRINT = "talos-stack.yaml"
# Authentik's default trusted proxies. Setting the option replaces this list.
_TRUSTED = ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fe80::/10", "::1/128")


class Authentik(DataAddon):
    """Single sign-on at `sso.`, on its own PostgreSQL. The first user is `akadmin`."""

    chart = Chart("authentik", "2026.8.0", "https://charts.goauthentik.io")
    data = "Authentik's database"
    switches = ("github", "protect", "kubernetes")

    github: GitHubLogin | None = None
    """Login with GitHub."""
    protect: Many[Word] = ()
    """URLs that only a user who has logged in may reach, by their keys in the output `urls`.
    A release's name covers all of its hosts, and `RELEASE-HOST` covers one."""
    kubernetes: KubernetesLogin | None = None
    """Lets people use `kubectl` with their own login."""
    database_size: Quantity = "8Gi"
    """The size of each database volume. It can only grow."""

    def brings(self, stack: StackSettings) -> tuple[str, ...]:
        return ("cloudNativePg",)

    def needs(self, stack: StackSettings) -> Needs:
        secrets = [Secret(key, name, required=False) for name, key in GENERATED.items()]
        if self.github:
            secrets.append(Secret("githubClientSecret", "the GitHub app's client secret"))
        return Needs(
            requires={"certManager": "passwords must not travel in clear text"},
            volumes=True,
            namespaces={NAMESPACE: "restricted"},
            secrets=tuple(secrets),
            endpoints=(SSO,),
            protects=self.protect,
            control_plane_patches=(trust(stack),) if self.kubernetes and stack.dns else (),
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        key = "addons.authentik.protect"
        endpoints = [endpoint for need in stack.needs.values() for endpoint in need.endpoints]
        logins = {name: endpoint.login for endpoint in endpoints for name in endpoint.names}
        for name in self.protect:
            if name not in logins:
                fix = suggest(
                    name, (url_key for url_key in logins if logins[url_key] != "machines")
                )
                yield Problem(key, name, "is not a URL of this stack", fix)
            elif logins[name] == "machines":
                yield Problem(key, name, "would stop working behind a login page", "remove it.")
        if self.kubernetes:
            yield from self.kubernetes.misspelt_roles()
            yield from _kubernetes_problems(stack)

    def install(self, stack: StackSettings) -> Install:
        client_secret = secret_of("githubClientSecret") if self.github else ""
        # The blueprint holds the secret, since Authentik reapplies it only if its text changes.
        text = Computed(
            partial(blueprint, stack, self.github, login=self.kubernetes), client_secret
        )
        path = f"{NAMESPACE}/{_ENVIRONMENT}"
        secrets = Secrets(
            {
                path: {name: GeneratedSecret(key) for name, key in GENERATED.items()},
                f"{NAMESPACE}/{_BLUEPRINTS}": {_BLUEPRINT: text},
            }
        )
        fence = Object(only_for(_DATABASE, NAMESPACE, labels_of("authentik")))
        cluster = database(stack, _DATABASE, NAMESPACE, "authentik", self.database_size)
        first = [secrets, Object(cluster, after=[fence])]
        release = self.release(NAMESPACE, values(stack, secrets.checksum), after=first)
        for_people = Computed(partial(user_kubeconfig, stack), fact("kubeconfig"))
        return Install(
            # Authentik's first start migrates the database, and then applies every blueprint.
            replace(release, timeout=1200),
            *map(Object, self.kubernetes.bindings() if self.kubernetes else ()),
            outputs={"userKubeconfig": for_people} if self.kubernetes else None,
            credentials={
                "authentikPassword": secrets.value(path, "AUTHENTIK_BOOTSTRAP_PASSWORD"),
                "authentikToken": secrets.value(path, "AUTHENTIK_BOOTSTRAP_TOKEN"),
            },
        )


def _kubernetes_problems(stack: StackSettings) -> Iterator[Problem]:
    if (cert_manager := stack.addon(CertManager)) and cert_manager.staging:
        what = "lets nobody in, since the API server does not trust a staging certificate"
        yield Problem(KEY, NO_VALUE, what, "remove addons.certManager.staging.", warning=True)
    if (other := stack.endpoints.get(CLIENT)) and other.protected:
        what = f"needs the name `{CLIENT}` in Authentik, which a protected release has"
        yield Problem(KEY, NO_VALUE, what, "rename that release.")


def values(stack: StackSettings, annotations: Mapping[str, Any]) -> Document:
    password = {"secretKeyRef": {"name": f"{_DATABASE}-app", "key": "password"}}
    container = {"containerSecurityContext": RESTRICTED | {"runAsUser": 1000}}
    return {
        "global": {
            "envFrom": [{"secretRef": {"name": _ENVIRONMENT}}],
            "env": [{"name": "AUTHENTIK_POSTGRESQL__PASSWORD", "valueFrom": password}],
            "podAnnotations": annotations,
        },
        "authentik": {"postgresql": {"host": f"{_DATABASE}-rw"}, **_trusted_proxies(stack)},
        "blueprints": {"secrets": [_BLUEPRINTS]},
        "server": {**container, "replicas": spread(stack)},
        "worker": {**container, "startupProbe": _until_configured()},
    }


def _trusted_proxies(stack: StackSettings) -> Document:
    """Trusts the pod ranges, or Authentik would ignore the Gateway's word that it serves HTTPS."""
    trusted = [ip_network(cidr) for cidr in _TRUSTED]
    others = [
        str(pods)
        for pods in stack.pod_cidr
        if not any(pods[0] in network and pods[-1] in network for network in trusted)
    ]
    return {"listen": {"trusted_proxy_cidrs": ",".join([*_TRUSTED, *others])}} if others else {}


def _until_configured() -> Document:
    """A probe that applies our blueprint, so that the kubelet retries it and Helm waits for it.

    On its first start, Authentik may try our blueprint before the built-in ones that it needs.
    By itself it would try again only within the hour.
    """
    apply = f"ak apply_blueprint mounted/secret-{_BLUEPRINTS}/{_BLUEPRINT}"
    # The command's error output may hold a secret, and would end up in an Event.
    script = f"ak healthcheck && {apply} >/dev/null 2>&1"
    return {"exec": {"command": ["sh", "-c", script]}, "timeoutSeconds": 300}
