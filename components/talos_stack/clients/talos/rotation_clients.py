"""The administrator's clients while nodes differ in the Talos CAs that they have."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from talos_stack.clients.talos.authorities import Authorities, Rotation
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.documents import dump

_ADMIN = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "os:admin")])
# Longer than any run. These certificates are made for one command, and are never stored.
_LIFE = timedelta(days=7)
_CLOCK_SKEW = timedelta(hours=1)


def for_any_stage(rotation: Rotation) -> Talosctl:
    """A client whose certificate is issued by the new CA, with a chain to the old one too."""
    new = _certificate(rotation.new)
    is_authority = x509.BasicConstraints(ca=True, path_length=0)
    identity = new.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    cross_signed = _issue(rotation.old, new.subject, new.public_key(), is_authority, identity)
    return _client(rotation.new, [rotation.old, rotation.new], cross_signed)


def client_with_issuer(rotation: Rotation, issuer: Authorities) -> Talosctl:
    """A client that trusts only the new CA, to test whether nodes accept this issuer."""
    return _client(issuer, [rotation.new])


def _client(issuer: Authorities, trusted: Sequence[Authorities], chain: bytes = b"") -> Talosctl:
    key = ec.generate_private_key(ec.SECP256R1())
    # apid refuses a certificate with any other extended key usage, and one with none.
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    parts = {
        "ca": b"".join(
            _certificate(authorities).public_bytes(Encoding.PEM) for authorities in trusted
        ),
        "crt": _issue(issuer, _ADMIN, key.public_key(), usage) + chain,
        "key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }
    context = {name: b64encode(part).decode() for name, part in parts.items()}
    return Talosctl(dump({"context": "rotation", "contexts": {"rotation": context}}))


def _issue(
    issuer: Authorities, subject: x509.Name, public_key: Any, *extensions: x509.ExtensionType
) -> bytes:
    authority, now = _certificate(issuer), datetime.now(UTC)
    draft = x509.CertificateBuilder(
        authority.subject,
        subject,
        public_key,
        x509.random_serial_number(),
        now - _CLOCK_SKEW,
        now + _LIFE,
    )
    # Every Talos CA has the same name, so only this tells them apart.
    signers = [
        x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
        for extension in authority.extensions
        if isinstance(extension.value, x509.SubjectKeyIdentifier)
    ]
    for extension in (*extensions, *signers):
        draft = draft.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    # Talos has a label of its own for an Ed25519 key, whose content is plain PKCS #8.
    key: Any = load_pem_private_key(b64decode(issuer["os"]["key"]).replace(b"ED25519 ", b""), None)
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return draft.sign(key, digest).public_bytes(Encoding.PEM)


def _certificate(authorities: Authorities) -> x509.Certificate:
    return x509.load_pem_x509_certificate(b64decode(authorities["os"]["cert"]))
