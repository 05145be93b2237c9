"""Authentik as its blueprints describe it: an OIDC issuer, once it is installed and routed."""

import json
import time
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from yaml.constructor import SafeConstructor

from talos_stack.common.documents import Document, Tagged, dig
from talos_stack.common.manifests import Ref
from talos_stack.common.yaml_parsing import compose_all
from talos_stack.rehearsal.kubernetes.lab_cluster import LabCluster
from talos_stack.rehearsal.network.web import Answer, Request, Web


class _Constructor(SafeConstructor):
    pass


for _tag in ("!Find", "!KeyOf"):
    _Constructor.add_constructor(_tag, lambda _, node: Tagged(node.tag, node.value))


def blueprint_entries(cluster: LabCluster) -> Iterator[Document]:
    if release := cluster.releases.of_chart("authentik"):
        for name in dig(release.values, "blueprints.secrets", ()):
            secret = cluster.api.get(Ref("v1", "Secret", name, release.namespace))
            for key, text in dig(secret, "data", {}).items():
                if key.endswith(".yaml"):
                    yield from read(b64decode(text).decode())


def read(blueprint: str) -> list[Document]:
    (root,) = compose_all(blueprint)
    return list(_Constructor().construct_document(root)["entries"])


@dataclass
class Issuer:
    cluster: LabCluster
    web: Web

    def route(self, host: str, port: int) -> None:
        """Registers the host with the web server, whose own router then takes the connection."""
        if port == 443 and host in self._hosts():
            self.web.serve(f"https://{host}", self._answer)

    def token(self, slug: str, user: str, groups: list[str], **claims: object) -> str:
        """What the application with this slug hands to a user who has logged in."""
        provider = self._providers()[slug]
        content = {"iss": _url(self._hosts()[0], slug), "aud": provider["client_id"]}
        content |= {"sub": _encoded(user.encode()), "exp": int(time.time()) + 300}
        # Each mapping is `!Find [MODEL, [managed, SCOPE]]`, whose parts are still YAML nodes.
        scopes = [lookup.value[-1].value[-1].value for lookup in provider["property_mappings"]]
        if any(scope.endswith("/scope-profile") for scope in scopes):
            content |= {"preferred_username": user, "groups": groups}
        parts = ({"alg": "RS256"}, content | claims)
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        return f"{signed}.{_encoded(signature)}"

    @cached_property
    def _key(self) -> rsa.RSAPrivateKey:
        return rsa.generate_private_key(65537, 2048)

    def _hosts(self) -> list[str]:
        if not self.cluster.releases.of_chart("authentik"):
            return []
        routes = self.cluster.every("gateway.networking.k8s.io/v1", "HTTPRoute")
        own = (route for route in routes if Ref.of(route)[2:] == ("sso", "authentik"))
        return [host for route in own for host in route["spec"]["hostnames"]]

    def _providers(self) -> dict[str, Document]:
        """Each OIDC provider, by the slug of its application."""
        entries = list(blueprint_entries(self.cluster))
        oidc = {
            entry["id"]: entry["attrs"] for entry in entries if entry["model"].endswith("2provider")
        }
        applications = (
            entry for entry in entries if entry["model"] == "authentik_core.application"
        )
        named = {
            entry["identifiers"]["slug"]: entry["attrs"]["provider"].value for entry in applications
        }
        return {slug: oidc[key] for slug, key in named.items() if key in oidc}

    def _answer(self, request: Request) -> Answer:
        for slug, provider in self._providers().items():
            url = _url(request.host, slug)
            rest = f"https://{request.host}{request.path}".removeprefix(url)
            if rest == ".well-known/openid-configuration":
                return 200, {"issuer": url, "jwks_uri": f"{url}jwks/"}
            if rest == "jwks/" and provider.get("signing_key"):
                modulus = _encoded(self._key.public_key().public_numbers().n.to_bytes(256))
                return 200, {"keys": [{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": modulus}]}
        return 404, "Not Found"


def _url(host: str, slug: str) -> str:
    return f"https://{host}/application/o/{slug}/"


def _encoded(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")
