"""Whether cert-manager has issued each certificate, and renews it in time."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from talos_stack.addons.checks import RunningCluster, counted, fail_on, time_at
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, condition

CERTIFICATE = Ref("cert-manager.io/v1", "Certificate")
_CHALLENGE = Ref("acme.cert-manager.io/v1", "Challenge")


def are_issued(cluster: RunningCluster, issuer_name: str) -> str:
    issuer = cluster.find(Ref(CERTIFICATE.api_version, "ClusterIssuer", issuer_name))
    if (ready := condition(issuer, "Ready")).get("status") != "True":
        reason = ready.get("message", "cert-manager has not looked at it")
        fail_on([f"The ClusterIssuer {issuer_name} is not ready: {reason}"])
    certificates, now = cluster.every(CERTIFICATE), datetime.now(UTC)
    if faults := [
        fault for certificate in certificates for fault in certificate_faults(certificate, now)
    ]:
        fail_on([*_stuck_challenges(cluster), *faults])
    return f"The issuer is ready, with {counted(len(certificates), 'certificate')} issued."


def _stuck_challenges(cluster: RunningCluster) -> Iterator[str]:
    for challenge in cluster.every(_CHALLENGE):
        if dig(challenge, "status.state") != "valid" and (why := dig(challenge, "status.reason")):
            yield f"The challenge for {challenge['spec']['dnsName']} has not passed: {why}"


def certificate_faults(certificate: Document, now: datetime) -> Iterator[str]:
    ref, end = Ref.of(certificate), time_at(certificate, "status.notAfter")
    ready, issuing = condition(certificate, "Ready"), condition(certificate, "Issuing")
    renewal = time_at(certificate, "status.renewalTime")
    if end is None:
        fault = "has never been issued"
    elif end < now:
        fault = f"expired on {end:%Y-%m-%d}"
    elif ready.get("status") != "True":
        fault = "is not ready"
    elif renewal and now - renewal > timedelta(days=1):
        fault = f"is overdue for renewal, and expires on {end:%Y-%m-%d}"
    else:
        return
    why = issuing.get("message") or ready.get("message", "no reason given")
    see = f"`kubectl -n {ref.namespace} describe certificates,orders,challenges`"
    yield f"The certificate {ref.namespace}/{ref.name} {fault} ({why}). See {see}"
