"""Authentik's own configuration: login with GitHub, a proxy for each protected URL, and OIDC."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from talos_stack.addons.authentik import kubernetes
from talos_stack.addons.routes import SSO
from talos_stack.common.documents import Document, Tagged, dump, without_empty
from talos_stack.settings.base import Settings
from talos_stack.settings.needs import Endpoint
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Word, matching

_FLOW = "authentik_flows.flow"
_SOURCE = "authentik_sources_oauth.oauthsource"
_POLICY = "authentik_policies_expression.expressionpolicy"
_SCOPE = "authentik_providers_oauth2.scopemapping"
_KEY_PAIR = "authentik_crypto.certificatekeypair"
_LOGIN_PAGE = "authentik_stages_identification.identificationstage"
# Authentik applies its own blueprints in no order, and ours names their objects.
_DEFAULTS = (
    "Default - Authentication flow",
    "Default - Provider authorization flow (implicit consent)",
    "Default - Provider invalidation flow",
    "System - OAuth2 Provider - Scopes",
    "System - Proxy Provider - Scopes",
)
# Authentik runs this Python as a policy. An error in it also denies access.
_LOGGING_IN = 'connection = context["goauthentik.io/sources/connection"]\n'
# A user from GitHub can give themselves a password, and so get past the login flows.
_LOGGED_IN = """\
from authentik.sources.oauth.models import UserOAuthSourceConnection
if request.user.path != "goauthentik.io/sources/github":
    return True
connection = UserOAuthSourceConnection.objects.get(user=request.user, source__slug="github")
"""
_IS_MEMBER = """\
token = connection.access_token
answer = requests.get({url!r}, headers={{"Authorization": "Bearer " + token}}, timeout=10)
if answer.status_code == 200 and answer.json()["state"] == "active":
    return True
ak_message({refusal!r})
return False
"""


class GitHubLogin(Settings):
    """An OAuth app whose callback is `https://sso.DOMAIN/source/oauth/callback/github/`."""

    client_id: Word = Field(examples=["Ov23liExample"])
    """The app's client ID. Its secret is `githubClientSecret`."""
    organization: Annotated[
        str,
        matching(r"[\w-]{1,39}", "is not an organization's name", "write it as in its URL."),
    ] = Field(examples=["example"])
    """Only its members may log in. Each protected URL checks that again."""


def _entry(model: str, identifiers: Document, key: str | None = None, **attrs: Any) -> Document:
    return without_empty(model=model, id=key, identifiers=identifiers) | {"attrs": attrs}


def _find(model: str, field: str, value: str) -> Tagged:
    return Tagged("!Find", [model, [field, value]])


def _key_of(key: str) -> Tagged:
    return Tagged("!KeyOf", key)


def _policy_binding(target: str, policy: str) -> Document:
    bound = {"target": _key_of(target), "policy": _key_of(policy), "order": 0}
    return _entry("authentik_policies.policybinding", bound, failure_result=False)


def _members_only(designation: str, *stages: str) -> Iterator[Document]:
    """A flow of our own, so that Authentik's defaults can never loosen it."""
    slug = f"github-{designation}"
    yield _entry(
        _FLOW,
        {"slug": slug},
        slug,
        name=slug,
        title="Log in with GitHub",
        designation=designation,
        policy_engine_mode="all",
    )
    target = {"target": _key_of(slug)}
    yield _policy_binding(slug, "github-member")
    for order, stage in enumerate(stages):
        bound = target | {"stage": _key_of(stage), "order": order}
        yield _entry("authentik_flows.flowstagebinding", bound)


def _github(login: GitHubLogin, client_secret: str) -> Iterator[Document]:
    def named(model: str, name: str, **attrs: Any) -> Document:
        return _entry(model, {"name": name}, name, **attrs)

    expression = _IS_MEMBER.format(
        url=f"https://api.github.com/user/memberships/orgs/{login.organization}",
        refusal=f"Only members of {login.organization} on GitHub may log in.",
    )
    for name, start in (("github-member", _LOGGING_IN), ("still-a-member", _LOGGED_IN)):
        yield named(_POLICY, name, expression=start + expression)
    yield named("authentik_stages_user_login.userloginstage", "github-login")
    yield named(
        "authentik_stages_user_write.userwritestage",
        "github-write",
        user_creation_mode="always_create",
        user_type="internal",
    )
    yield from _members_only("authentication", "github-login")
    yield from _members_only("enrollment", "github-write", "github-login")
    yield _entry(
        _SOURCE,
        {"slug": "github"},
        "github",
        name="GitHub",
        enabled=True,
        provider_type="github",
        consumer_key=login.client_id,
        consumer_secret=client_secret,
        additional_scopes="read:org",
        authentication_flow=_key_of("github-authentication"),
        enrollment_flow=_key_of("github-enrollment"),
    )
    yield _entry(
        _LOGIN_PAGE,
        {"name": "default-authentication-identification"},
        user_fields=["email", "username"],
        sources=[_key_of("github")],
    )


def _proxy(
    stack: StackSettings, github: GitHubLogin | None, endpoint: Endpoint
) -> Iterator[Document]:
    name, service = endpoint.name, endpoint.service
    yield _entry(
        "authentik_providers_proxy.proxyprovider",
        {"name": name},
        f"proxy-{name}",
        mode="proxy",
        external_host=stack.url_of(endpoint),
        internal_host=f"http://{service.name}.{service.namespace}.svc:{endpoint.port}",
        **_provider_flows(),
    )
    yield from _application(name, f"proxy-{name}", github)


def _kubernetes(
    github: GitHubLogin | None, login: kubernetes.KubernetesLogin
) -> Iterator[Document]:
    for group in login.groups:
        # The group is only created. The administrator manages its members.
        yield _entry("authentik_core.group", {"name": group}) | {"state": "created"}
    scopes = (f"goauthentik.io/providers/oauth2/scope-{scope}" for scope in kubernetes.SCOPES)
    yield _entry(
        "authentik_providers_oauth2.oauth2provider",
        {"name": kubernetes.CLIENT},
        "oidc",
        client_type="public",
        client_id=kubernetes.CLIENT,
        grant_types=["authorization_code", "refresh_token"],
        redirect_uris=[{"matching_mode": "strict", "url": url} for url in kubernetes.REDIRECTS],
        property_mappings=[_find(_SCOPE, "managed", scope) for scope in scopes],
        # With no key, tokens are signed by the client's secret, which the API server cannot check.
        signing_key=_find(_KEY_PAIR, "name", "authentik Self-signed Certificate"),
        # A token cannot be revoked, so this is how long a removal from a group takes.
        access_token_validity="minutes=10",
        refresh_token_validity="hours=12",
        **_provider_flows(),
    )
    yield from _application(kubernetes.CLIENT, "oidc", github)


def _provider_flows() -> Document:
    authorization = "default-provider-authorization-implicit-consent"
    return {
        "authorization_flow": _find(_FLOW, "slug", authorization),
        "invalidation_flow": _find(_FLOW, "slug", "default-provider-invalidation-flow"),
    }


def _application(name: str, provider: str, github: GitHubLogin | None) -> Iterator[Document]:
    key = f"application-{name}"
    yield _entry(
        "authentik_core.application", {"slug": name}, key, name=name, provider=_key_of(provider)
    )
    if github:
        yield _policy_binding(key, "still-a-member")


def blueprint(
    stack: StackSettings,
    github: GitHubLogin | None,
    client_secret: str,
    login: kubernetes.KubernetesLogin | None = None,
) -> str:
    protected = [endpoint for endpoint in stack.endpoints.values() if endpoint.protected]
    defaults = [
        {
            "model": "authentik_blueprints.metaapplyblueprint",
            "attrs": {"identifiers": {"name": name}, "required": True},
        }
        for name in _DEFAULTS
    ]
    # Authentik keeps what a blueprint no longer names, and GitHub would still let people in.
    no_github = _entry(_SOURCE, {"slug": "github"}, provider_type="github") | {"state": "absent"}
    outpost = _entry(
        "authentik_outposts.outpost",
        {"managed": "goauthentik.io/outposts/embedded"},
        name="authentik Embedded Outpost",
        type="proxy",
        config={"authentik_host": stack.url_of(SSO)},
        providers=[_key_of(f"proxy-{endpoint.name}") for endpoint in protected],
    )
    entries = [
        *defaults,
        *(_github(github, client_secret) if github else [no_github]),
        *(entry for endpoint in protected for entry in _proxy(stack, github, endpoint)),
        *(_kubernetes(github, login) if login else ()),
        outpost,
    ]
    return dump({"version": 1, "metadata": {"name": "talos-stack"}, "entries": entries})
