"""`kubectl` for people, who log in through Authentik."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from talos_stack.addons.routes import SSO
from talos_stack.common.documents import Document, dump, load_all
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.base import Settings
from talos_stack.settings.problems import Problem, nearest
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Text, matching

CLIENT = "kubernetes"
"""The application's slug, and its client ID."""
SCOPES = ("openid", "profile", "offline_access")
# Where kubelogin listens for the browser.
REDIRECTS = ("http://localhost:8000", "http://localhost:18000")
KEY = "addons.authentik.kubernetes"
# Without this prefix, a group in Authentik could be named `system:masters`.
_PREFIX = "authentik:"
_RBAC = "rbac.authorization.k8s.io"
_BUILT_IN = ("cluster-admin", "admin", "edit", "view")

Role = Annotated[
    str,
    matching(r"[a-z0-9][a-z0-9.:-]{0,200}", "is not a ClusterRole's name", "write it as in view."),
]


class KubernetesLogin(Settings):
    """Login to Kubernetes. It adds the output `userKubeconfig`, which holds no secret."""

    groups: dict[Text, Role] = Field(min_length=1, examples=["{admins: cluster-admin}"])
    """Each group to make in Authentik, with the ClusterRole that its members get."""

    def misspelt_roles(self) -> Iterator[Problem]:
        for group, role in self.groups.items():
            if role not in _BUILT_IN and (meant := nearest(role, _BUILT_IN, cutoff=0.8)):
                what, fix = "is not a role that Kubernetes comes with", f"did you mean `{meant}`?"
                yield Problem(f"{KEY}.groups.{group}", role, what, fix, warning=True)

    def bindings(self) -> Iterator[Document]:
        """One ClusterRoleBinding for each role, since a binding's role cannot change."""
        for role in dict.fromkeys(self.groups.values()):
            groups = (group for group, granted in self.groups.items() if granted == role)
            yield manifest(
                Ref(f"{_RBAC}/v1", "ClusterRoleBinding", _PREFIX + role),
                roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
                subjects=[
                    {"apiGroup": _RBAC, "kind": "Group", "name": _PREFIX + group}
                    for group in groups
                ],
            )


def issuer(stack: StackSettings) -> str:
    return f"{stack.url_of(SSO)}/application/o/{CLIENT}/"


def trust(stack: StackSettings) -> Document:
    """The patch that makes the API server trust Authentik.

    The API server starts even if the issuer is down, and retries until it gets the keys.
    """
    arguments = {
        "oidc-issuer-url": issuer(stack),
        "oidc-client-id": CLIENT,
        "oidc-username-claim": "preferred_username",
        "oidc-username-prefix": _PREFIX,
        "oidc-groups-claim": "groups",
        "oidc-groups-prefix": _PREFIX,
    }
    return {"cluster": {"apiServer": {"extraArgs": arguments}}}


def user_kubeconfig(stack: StackSettings, administrators: str) -> str:
    """Takes only the API's address and CA certificate from the administrator's kubeconfig."""
    cluster = load_all(administrators)[0]["clusters"][0]["cluster"]
    arguments = [
        *("oidc-login", "get-token", f"--oidc-issuer-url={issuer(stack)}"),
        f"--oidc-client-id={CLIENT}",
        *(f"--oidc-extra-scope={scope}" for scope in SCOPES[1:]),
    ]
    login = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "kubectl",
        "args": arguments,
        "interactiveMode": "IfAvailable",
    }
    user = f"authentik@{stack.name}"
    return dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": stack.name, "cluster": cluster}],
            "users": [{"name": user, "user": {"exec": login}}],
            "contexts": [{"name": user, "context": {"cluster": stack.name, "user": user}}],
            "current-context": user,
        }
    )
