"""Reads a kubeconfig as Talos writes it, with its CA, certificate and key inside."""

import secrets
import ssl
import tempfile
from base64 import b64decode

from cryptography.hazmat.primitives import serialization

from talos_stack.common.documents import Document, load_all


def server_and_tls(kubeconfig: str) -> tuple[str, ssl.SSLContext]:
    """The current context's URL, and a TLS context with its CA and its user's certificate."""
    config = load_all(kubeconfig)[0]
    current = _entry(config, "context", config["current-context"])
    cluster, user = (_entry(config, kind, current[kind]) for kind in ("cluster", "user"))
    authorities = b64decode(cluster["certificate-authority-data"]).decode()
    tls = ssl.create_default_context(cadata=authorities)

    # `ssl` reads a key only from a file, so the key goes there under a one-time password.
    password = secrets.token_hex().encode()
    key = serialization.load_pem_private_key(b64decode(user["client-key-data"]), None)
    encrypted = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    with tempfile.NamedTemporaryFile(buffering=0) as chain:
        chain.write(b64decode(user["client-certificate-data"]) + b"\n" + encrypted)
        tls.load_cert_chain(chain.name, password=password)
    return cluster["server"], tls


def _entry(config: Document, kind: str, name: str) -> Document:
    return dict(next(entry[kind] for entry in config[f"{kind}s"] if entry["name"] == name))
