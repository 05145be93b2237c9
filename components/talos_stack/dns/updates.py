"""Address records by signed RFC 2136 updates, touching only those that the stack made.

Each record has a TXT record beside it that names its owner. The two are written in one update, and
the server itself checks the owner, so neither a race nor an interrupted run can confuse them.
"""

import socket
from dataclasses import dataclass, field

# Import httpcore2 from its top first. dnspython imports one of its submodules, which deadlocks
# if another thread imports the package itself at the same time.
import httpcore2  # noqa: F401

# isort: split
import dns.exception
import dns.message
import dns.query
import dns.rcode
import dns.tsig
import dns.update

from talos_stack.common.errors import StackError
from talos_stack.dns.ownership import ForeignRecord, NoAccess, marker_of, marker_text, record_type

_TIMEOUT = 15


@dataclass(frozen=True)
class Zone:
    name: str
    host: str
    port: int
    key_name: str
    algorithm: str
    secret: str = field(repr=False)
    owner: str

    def put(self, name: str, address: str, ttl: int, overwrite: bool = False) -> None:
        kind = record_type(address)
        ours, unused, anyones = self._update(), self._update(), self._update()
        ours.present(marker_of(name, kind), "TXT", self._marker)
        for rival in (kind, "CNAME"):
            unused.absent(f"{name}.", rival)
        for update in (ours, unused, anyones) if overwrite else (ours, unused):
            update.delete(f"{name}.", "CNAME")
            update.replace(f"{name}.", ttl, kind, address)
            update.replace(marker_of(name, kind), ttl, "TXT", self._marker)
            if self._try_update(update):
                return
        raise ForeignRecord(name)

    def delete(self, name: str, address: str) -> None:
        kind, update = record_type(address), self._update()
        update.present(marker_of(name, kind), "TXT", self._marker)
        # Delete only our own value, since someone may have added theirs.
        update.delete(f"{name}.", kind, address)
        update.delete(marker_of(name, kind), "TXT")
        self._try_update(update)

    def read(self, name: str, kind: str = "A") -> tuple[list[str], int] | None:
        # A query alone would be answered by the wildcard.
        exists = self._update()
        exists.present(marker_of(name, kind), "TXT", self._marker)
        exists.present(f"{name}.", kind)
        if not self._try_update(exists):
            return None
        query = dns.message.make_query(name, kind, flags=0)
        query.use_tsig(self._key)
        response = self._send(query)
        if response.rcode() not in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN):
            reason = dns.rcode.to_text(response.rcode())
            raise StackError(f"The DNS server {self.host} failed to look up {name} ({reason}).")
        answers = [rrset for rrset in response.answer if rrset.rdtype.name == kind]
        return (sorted(map(str, answers[0])), answers[0].ttl) if answers else None

    @property
    def _marker(self) -> str:
        return marker_text(self.owner)

    @property
    def _key(self) -> dns.tsig.Key:
        return dns.tsig.Key(self.key_name, self.secret, self.algorithm)

    def _update(self) -> dns.update.UpdateMessage:
        return dns.update.UpdateMessage(self.name, keyring=self._key)

    def _try_update(self, update: dns.update.UpdateMessage) -> bool:
        """Send the update. False means that a prerequisite did not hold."""
        rcode = self._send(update).rcode()
        if rcode in (dns.rcode.NOERROR, dns.rcode.NXRRSET, dns.rcode.YXRRSET):
            return rcode == dns.rcode.NOERROR
        error = NoAccess if rcode in (dns.rcode.REFUSED, dns.rcode.NOTAUTH) else StackError
        raise error(self._refusal(dns.rcode.to_text(rcode)))

    def _send(self, message: dns.message.Message) -> dns.message.Message:
        try:
            with socket.create_connection((self.host, self.port), _TIMEOUT) as connection:
                connection.setblocking(False)
                return dns.query.tcp(message, self.host, _TIMEOUT, sock=connection)
        except (OSError, EOFError, dns.exception.Timeout) as error:
            raise NoAccess(
                f"The DNS server {self.host} does not answer on TCP port {self.port} ({error}). "
                "Check dns.server."
            ) from None
        except dns.exception.DNSException as error:
            raise NoAccess(self._refusal(type(error).__name__)) from None

    def _refusal(self, answer: str) -> str:
        return (
            f"The DNS server {self.host} refused an update of the zone {self.name} ({answer}). "
            f"Check that it is the zone's primary (dns.zone), that the key {self.key_name} "
            f"({self.algorithm}) may update the zone from this address, and that "
            "tsigSecret is that key's."
        )
