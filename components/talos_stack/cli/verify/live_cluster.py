"""The implementation of `RunningCluster` that checks receive."""

import ssl
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlsplit

import dns.exception
import dns.message
import dns.query
import httpx2
from cryptography import x509

from talos_stack.addons.checks import Failed, Page, Unreachable
from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.cli.operations.live import LiveStack
from talos_stack.cli.verify.scratch import ScratchNamespace
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref

_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class LiveCluster:
    live: LiveStack
    api: KubernetesApi
    scratch: ScratchNamespace

    def find(self, ref: Ref) -> Document | None:
        return self.api.find(ref)

    def every(self, ref: Ref, labels: str = "") -> list[Document]:
        return self.api.every(ref, labelSelector=labels)

    def log(self, pod: Ref, container: str) -> str:
        path = f"{self.api.path(pod)}/log"
        return str(self.api.request("GET", path, params={"container": container}))

    def run(self, script: str, node: str | None = None) -> str:
        return self.scratch.output_of(self.scratch.start("check", script, node))

    def address(self, purpose: str) -> str:
        if purpose not in self.live.outputs["addresses"]:
            raise Failed(f"The stack has no address `{purpose}` yet. Run `pulumi up` first.")
        return str(self.live.outputs["addresses"][purpose])

    def fetch(self, url: str, address: str, any_issuer: bool = False) -> Page:
        return fetch(url, address, any_issuer)

    def ask_dns(self, address: str, name: str, record_type: str) -> list[str]:
        question = dns.message.make_query(name, record_type)
        for protocol, ask in (("UDP", dns.query.udp), ("TCP", dns.query.tcp)):
            try:
                answer = ask(question, address, timeout=_TIMEOUT_SECONDS)
            except (dns.exception.DNSException, OSError, EOFError):
                raise Unreachable(f"No name server answers at {address} by {protocol}.") from None
        return [str(record) for records in answer.answer for record in records]

    def etcd_snapshots(self) -> list[tuple[datetime, str]]:
        from talos_stack.cli.operations.bucket import Bucket  # Imported late: it loads slowly.

        settings = self.live.settings.addon(EtcdBackup)
        return Bucket(settings, self.live, is_brief=True).snapshots() if settings else []


def fetch(url: str, address: str, any_issuer: bool = False) -> Page:
    tls = ssl.create_default_context()
    try:
        if any_issuer:
            # Trusting the certificate itself leaves its name and its dates to be checked.
            _, presented = _get(url, address, False)
            tls.load_verify_locations(cadata=presented)
            tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        answer, certificate = _get(url, address, tls)
    except httpx2.TransportError as error:
        raise _as_failure(error, url, address) from None
    expires = (
        x509.load_der_x509_certificate(certificate).not_valid_after_utc if certificate else None
    )
    return Page(answer.status_code, answer.headers.get("Location", ""), expires)


def _get(url: str, address: str, tls: ssl.SSLContext | bool) -> tuple[httpx2.Response, bytes]:
    """Returns the response's headers and the server's certificate.

    No proxy is used, since a proxy would look the name up in DNS.
    """
    named, host = httpx2.URL(url), urlsplit(url).netloc
    request = {"headers": {"Host": host}, "extensions": {"sni_hostname": named.host}}
    with (
        httpx2.Client(verify=tls, timeout=_TIMEOUT_SECONDS, trust_env=False) as client,
        client.stream("GET", named.copy_with(host=address), **request) as answer,  # type: ignore[arg-type]
    ):
        session = answer.extensions["network_stream"].get_extra_info("ssl_object")
        return answer, session.getpeercert(True) if session else b""


def _as_failure(error: httpx2.TransportError, url: str, address: str) -> Failed:
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Failed(f"The certificate at {address} is not valid: {cause.verify_message}.")
    if isinstance(cause, ssl.SSLError | ConnectionResetError) and url.startswith("https:"):
        return Failed(f"{address} ends the TLS handshake. The certificate may not be issued yet.")
    return Unreachable(f"Nothing answers at {address} ({str(error) or 'no answer in time'}).")
