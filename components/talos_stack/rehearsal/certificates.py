"""The certificates that Talos and a public CA would issue."""

import ssl
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID

_CLIENT_AUTH = ExtendedKeyUsageOID.CLIENT_AUTH


@dataclass(frozen=True)
class KeyPair:
    """A certificate and its key, in PEM."""

    certificate: bytes
    key: bytes

    @classmethod
    def decode(cls, certificate: str, key: str) -> "KeyPair":
        # Talos's label for an Ed25519 key is its own; the content is plain PKCS #8.
        return cls(b64decode(certificate), b64decode(key or "").replace(b"ED25519 ", b""))

    @classmethod
    def new_authority(cls, name: str) -> "KeyPair":
        key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        draft = _draft(_name(name), key, 365).issuer_name(_name(name))
        draft = draft.add_extension(x509.BasicConstraints(True, None), True)
        return _signed(draft.add_extension(usage, True), key, key)

    @property
    def encoded(self) -> tuple[str, str]:
        return b64encode(self.certificate).decode(), b64encode(self.key).decode()

    @property
    def parsed(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate)

    @property
    def days_left(self) -> int:
        return (self.parsed.not_valid_after_utc - datetime.now(UTC)).days

    def issue(
        self, name: str, group: str = "", hosts: Iterable[str] = (), days: int = 365
    ) -> "KeyPair":
        """Issues a server certificate for these hosts, or a client certificate without hosts."""
        key = ec.generate_private_key(ec.SECP256R1())
        signer: Any = serialization.load_pem_private_key(self.key, None)
        draft = _draft(_name(name, group), key, days).issuer_name(self.parsed.subject)
        own = self.parsed.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)
        draft = draft.add_extension(issuer, False)
        if names := [_general_name(host) for host in dict.fromkeys(hosts)]:
            draft = draft.add_extension(x509.SubjectAlternativeName(names), False)
        use = ExtendedKeyUsageOID.SERVER_AUTH if names else _CLIENT_AUTH
        return _signed(draft.add_extension(x509.ExtendedKeyUsage([use]), False), key, signer)

    def server_context(self, clients_of: Iterable[bytes] = ()) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile(buffering=0) as chain:
            chain.write(self.certificate + self.key)
            context.load_cert_chain(chain.name)
        for authority in clients_of:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=authority.decode())
        return context


@dataclass(frozen=True)
class Trust:
    """The CA that issues a server's certificates, and every CA that the server accepts."""

    issuer: KeyPair
    accepted: tuple[bytes, ...]

    def knows(self, other: "Trust") -> bool:
        return other.issuer.certificate in self.accepted

    def admits(self, client: x509.Certificate) -> bool:
        for authority in self.accepted:
            with suppress(ValueError, TypeError, InvalidSignature):
                client.verify_directly_issued_by(x509.load_pem_x509_certificate(authority))
                return is_for_clients(client)
        return False


def is_for_clients(certificate: x509.Certificate) -> bool:
    """apid wants this one extended key usage. OpenSSL would also let a certificate have none."""
    uses = (extension.value for extension in certificate.extensions)
    return x509.ExtendedKeyUsage([_CLIENT_AUTH]) in uses


def _name(common: str, group: str = "") -> x509.Name:
    parts = {x509.NameOID.ORGANIZATION_NAME: group, x509.NameOID.COMMON_NAME: common}
    return x509.Name([x509.NameAttribute(oid, text[:64]) for oid, text in parts.items() if text])


def _general_name(host: str) -> x509.GeneralName:
    is_address = ":" in host or host.replace(".", "").isdigit()
    return x509.IPAddress(ip_address(host)) if is_address else x509.DNSName(host)


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(minutes=5))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    )


def _signed(
    draft: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey, signer: Any
) -> KeyPair:
    digest = None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return KeyPair(draft.sign(signer, digest).public_bytes(pem), private)
