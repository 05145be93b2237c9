"""Converts Talos's secrets between `talosctl`'s file and the provider's outputs."""

from collections.abc import Callable
from typing import Any

from talos_stack.common.documents import Document, without_empty
from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.rehearsal.plugins.model import secret

_PAIR = {"cert": str, "key": str}
MACHINE_SECRETS = {
    "certs": {
        **dict.fromkeys(("etcd", "k8s", "k8sAggregator", "os"), _PAIR),
        "k8sServiceaccount": {"key": str},
    },
    "cluster": {"id": str, "secret": str},
    "secrets": {"bootstrapToken": str, "secretboxEncryptionSecret": str},
    "trustdinfo": {"token": str},
}
CLIENT = {"caCertificate": str, "clientCertificate": str, "clientKey": str}
_PUBLIC = ("cert", "id")


def from_file(
    bundle: Document, hide: Callable[[str], Any], shape: Any = MACHINE_SECRETS
) -> Document:
    def value(key: str) -> Any:
        content = bundle[_in_file(key)]
        if shape[key] is not str:
            return from_file(content, hide, shape[key])
        return content if key in _PUBLIC else hide(content)

    return {key: value(key) for key in shape}


def to_file(outputs: Document) -> Document:
    return {
        _in_file(key): to_file(value) if isinstance(value, dict) else value
        for key, value in without_empty(**outputs).items()
    }


def client_of(machine_secrets: Document, days: int) -> Document:
    os = machine_secrets["certs"]["os"]
    certificate, key = (
        KeyPair.decode(os["cert"], os["key"]).issue("", "os:admin", days=days).encoded
    )
    return {"caCertificate": os["cert"], "clientCertificate": certificate, "clientKey": secret(key)}


def _in_file(key: str) -> str:
    return "crt" if key == "cert" else key.lower()
