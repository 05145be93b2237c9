"""A DNS server over TCP that answers queries and takes signed RFC 2136 updates."""

import socketserver

import dns.exception
import dns.flags
import dns.message
import dns.query
import dns.rcode
import dns.rdataclass
import dns.rrset
import dns.tsig
import dns.update
from dns.rcode import Rcode

from talos_stack.rehearsal.dns.zones import RecordSet, Zone, Zones
from talos_stack.rehearsal.network.background import Server
from talos_stack.rehearsal.steps import Refusal, Steps


class UpdateServer(Server):
    def __init__(self, zones: Zones, steps: Steps) -> None:
        self._zones, self._steps = zones, steps
        answer = self._answer

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                if wire := self.rfile.read(int.from_bytes(self.rfile.read(2))):
                    dns.query.send_tcp(self.connection, answer(wire))

        super().__init__(Handler)

    def _answer(self, wire: bytes) -> dns.message.Message:
        keys = [
            dns.tsig.Key(name, key.secret, key.algorithm) for name, key in self._zones.keys.items()
        ]
        try:
            request = dns.message.from_wire(wire, {key.name: key for key in keys})
        except dns.exception.DNSException:
            response = dns.message.Message(int.from_bytes(wire[:2]))
            response.flags = dns.flags.Flag(int.from_bytes(wire[2:4])) | dns.flags.QR
            response.set_rcode(Rcode.NOTAUTH)
            return response
        response = dns.message.make_response(request)
        if isinstance(request, dns.update.UpdateMessage):
            try:
                response.set_rcode(self._update(request))
            except Refusal:
                response.set_rcode(Rcode.SERVFAIL)
        else:
            name, kind = _key(request.question[0])
            if record_set := self._zones.lookup(name, kind):
                response.answer.append(
                    dns.rrset.from_text(name, record_set.ttl, "IN", kind, *record_set.values)
                )
        return response

    def _update(self, request: dns.update.UpdateMessage) -> Rcode:
        apex = str(request.zone[0].name)
        zone = self._zones.by_name.get(apex)
        if zone is None or not zone.metadata.get("ALLOW-DNSUPDATE-FROM"):
            return Rcode.REFUSED
        allowed = zone.metadata.get("TSIG-ALLOW-DNSUPDATE", [])
        if allowed and str(request.keyname).removesuffix(".") not in allowed:
            return Rcode.REFUSED
        if not all(change.name.is_subdomain(request.zone[0].name) for change in request.update):
            return Rcode.NOTZONE
        if (verdict := _prerequisites(zone, request)) or not request.update:
            return verdict
        with self._steps.run("dns-record", str(request.update[0].name)), self._zones.lock:
            if not (verdict := _prerequisites(zone, request)):
                for change in request.update:
                    _change(zone, change)
        return verdict


def _key(rrset: dns.rrset.RRset) -> tuple[str, str]:
    return str(rrset.name).lower(), rrset.rdtype.name


def _prerequisites(zone: Zone, request: dns.update.UpdateMessage) -> Rcode:
    for wanted in request.prerequisite:
        existing = zone.records.get(_key(wanted))
        if wanted.deleting == dns.rdataclass.NONE:
            if existing:
                return Rcode.YXRRSET
        elif not existing or (len(wanted) and existing.values != set(map(str, wanted))):
            return Rcode.NXRRSET
    return Rcode.NOERROR


def _change(zone: Zone, change: dns.rrset.RRset) -> None:
    before = zone.records.pop(_key(change), RecordSet(0, frozenset()))
    values = frozenset(map(str, change))
    if change.deleting is None:
        zone.records[_key(change)] = RecordSet(change.ttl, before.values | values)
    elif change.deleting == dns.rdataclass.NONE and before.values - values:
        zone.records[_key(change)] = RecordSet(before.ttl, before.values - values)
