"""Which certificates a machine's apid and kubelet hold, as Talos's controllers renew them."""

from collections.abc import Sequence
from dataclasses import dataclass

from talos_stack.rehearsal.certificates import Trust
from talos_stack.rehearsal.talos.configuration import Configuration


@dataclass
class Pki:
    apid: Trust | None = None
    """Held in memory, and so lost in a reboot."""
    apid_asked_with: Trust | None = None
    api_server: Trust | None = None
    """What its kube-apiserver started with."""
    kubelet_issuer: bytes | None = None
    """The CA of the kubelet's client certificate, which lies on the disk."""
    is_kubelet_shut_out: bool = False

    def renew_apid(self, own: Configuration, trustds: Sequence[Trust]) -> None:
        """A worker gets its certificate from trustd, and with it the CAs whose clients it admits.

        Its own CAs only say which trustd it believes. It asks when they change, and as it boots.
        """
        if own.is_control_plane:
            self.apid = own.talos_trust
        elif self.apid is None or self.apid_asked_with != own.talos_trust:
            for trustd in filter(own.talos_trust.knows, trustds):
                self.apid, self.apid_asked_with = trustd, own.talos_trust

    def renew_kubelet(self, own: Trust, api_servers: Sequence[Trust]) -> None:
        """It keeps its certificate for as long as its own node accepts the issuer.

        KubePrism may lead it to any API server, so it counts as shut out unless all will do.
        """
        if self.kubelet_issuer not in own.accepted:
            issuers = (one.issuer.certificate for one in api_servers if own.knows(one))
            self.kubelet_issuer = next(issuers, None)
        self.is_kubelet_shut_out = not all(
            own.knows(one) and self.kubelet_issuer in one.accepted for one in api_servers
        )
