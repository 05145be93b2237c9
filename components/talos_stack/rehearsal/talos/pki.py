"""Which certificates a machine's apid and kubelet hold, as Talos's controllers renew them."""

from collections.abc import Sequence
from dataclasses import dataclass

from talos_stack.rehearsal.certificates import Trust
from talos_stack.rehearsal.talos.configuration import Configuration


@dataclass
class Pki:
    apid: Trust | None = None
    """apid's certificate is held in memory, so a reboot loses it."""
    apid_asked_with: Trust | None = None
    api_server: Trust | None = None
    """The CAs that the machine's kube-apiserver started with."""
    kubelet_issuer: bytes | None = None
    """The CA of the kubelet's client certificate, which lies on the disk."""
    is_kubelet_shut_out: bool = False

    def renew_apid(self, own: Configuration, trustds: Sequence[Trust]) -> None:
        """A worker gets its certificate from trustd, and with it the CAs whose clients it admits.

        The worker's own CAs only decide which trustd it trusts. It requests a certificate at boot
        and whenever those CAs change.
        """
        if own.is_control_plane:
            self.apid = own.talos_trust
        elif self.apid is None or self.apid_asked_with != own.talos_trust:
            for trustd in filter(own.talos_trust.knows, trustds):
                self.apid, self.apid_asked_with = trustd, own.talos_trust

    def renew_kubelet(self, own: Trust, api_servers: Sequence[Trust]) -> None:
        """The kubelet keeps its certificate for as long as its own node accepts the issuer.

        KubePrism may pick any API server, so the kubelet counts as shut out unless all work.
        """
        if self.kubelet_issuer not in own.accepted:
            issuers = (server.issuer.certificate for server in api_servers if own.knows(server))
            self.kubelet_issuer = next(issuers, None)
        self.is_kubelet_shut_out = not all(
            own.knows(server) and self.kubelet_issuer in server.accepted for server in api_servers
        )
