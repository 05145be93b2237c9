"""Authentik's settings, and what it installs."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from talos_stack.addons.authentik.blueprint import GitHubLogin, blueprint
from talos_stack.addons.base import DataAddon, Quantity
from talos_stack.addons.cloud_native_pg import database, only_for
from talos_stack.addons.install import GeneratedSecret, Install, Object, Secrets
from talos_stack.addons.routes import SSO
from talos_stack.addons.workloads import RESTRICTED, labels_of, spread
from talos_stack.documents import Document
from talos_stack.pins import Chart
from talos_stack.references import Computed, secret_of
from talos_stack.settings.base import Secret
from talos_stack.settings.needs import Needs
from talos_stack.settings.problems import Problem, suggest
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


class Authentik(DataAddon):
    """Single sign-on at `sso.`, on its own PostgreSQL. The first user is `akadmin`."""

    chart = Chart("authentik", "2026.8.0", "https://charts.goauthentik.io")
    data = "Authentik's database"
    switches = ("github", "protect")

    github: GitHubLogin | None = None
    """Login with GitHub."""
    protect: Many[Word] = ()
    """URLs that only a user who has logged in may reach, by their keys in the output `urls`."""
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
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        key = "addons.authentik.protect"
        logins = {one.name: one.login for need in stack.needs.values() for one in need.endpoints}
        for name in self.protect:
            if name not in logins:
                fix = suggest(name, (one for one in logins if logins[one] != "machines"))
                yield Problem(key, name, "is not a URL of this stack", fix)
            elif logins[name] == "machines":
                yield Problem(key, name, "would stop working behind a login page", "remove it.")

    def install(self, stack: StackSettings) -> Install:
        client_secret = secret_of("githubClientSecret") if self.github else ""
        # The secret is inside, since Authentik applies a blueprint again only if its text changes.
        text = Computed(partial(blueprint, stack, self.github), client_secret)
        path = f"{NAMESPACE}/{_ENVIRONMENT}"
        secrets = Secrets(
            {
                path: {name: GeneratedSecret(key) for name, key in GENERATED.items()},
                f"{NAMESPACE}/{_BLUEPRINTS}": {"talos-stack.yaml": text},
            }
        )
        fence = Object(only_for(_DATABASE, NAMESPACE, labels_of("authentik")))
        cluster = database(stack, _DATABASE, NAMESPACE, "authentik", self.database_size)
        first = [secrets, Object(cluster, after=[fence])]
        return Install(
            self.release(NAMESPACE, values(stack, secrets.checksum), after=first),
            credentials={
                "authentikPassword": secrets.value(path, "AUTHENTIK_BOOTSTRAP_PASSWORD"),
                "authentikToken": secrets.value(path, "AUTHENTIK_BOOTSTRAP_TOKEN"),
            },
        )


def values(stack: StackSettings, annotations: Mapping[str, Any]) -> Document:
    password = {"secretKeyRef": {"name": f"{_DATABASE}-app", "key": "password"}}
    container = {"containerSecurityContext": RESTRICTED | {"runAsUser": 1000}}
    return {
        "global": {
            "envFrom": [{"secretRef": {"name": _ENVIRONMENT}}],
            "env": [{"name": "AUTHENTIK_POSTGRESQL__PASSWORD", "valueFrom": password}],
            "podAnnotations": annotations,
        },
        "authentik": {"postgresql": {"host": f"{_DATABASE}-rw"}},
        "blueprints": {"secrets": [_BLUEPRINTS]},
        "server": {**container, "replicas": spread(stack)},
        "worker": container,
    }
