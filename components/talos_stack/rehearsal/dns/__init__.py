"""Stand-ins for the DNS servers. The tests compare them with a real PowerDNS."""

from collections.abc import Mapping

from talos_stack.dns.cloudflare import CloudflareDns
from talos_stack.dns.powerdns import PowerDns
from talos_stack.dns.rfc2136 import Rfc2136Dns, UpdatedDns
from talos_stack.rehearsal.dns import cloudflare
from talos_stack.rehearsal.dns.powerdns import PowerDnsStandIn
from talos_stack.rehearsal.dns.updates import UpdateServer
from talos_stack.rehearsal.dns.zones import Key, Zones
from talos_stack.rehearsal.network.proxy import Route
from talos_stack.rehearsal.network.web import Web
from talos_stack.rehearsal.steps import Steps
from talos_stack.settings.dns import DnsSettings


class DnsStandIn:
    """Provides the servers, zones and keys that the stack's `dns` settings expect to exist."""

    def __init__(
        self, settings: DnsSettings | None, secrets: Mapping[str, str], web: Web, steps: Steps
    ) -> None:
        self.zones = Zones()
        self._settings = settings
        self._updates = UpdateServer(self.zones, steps)
        if isinstance(settings, PowerDns):
            api_key = secrets["talos-stack:pdnsApiKey"]
            web.serve(settings.api_url, PowerDnsStandIn(self.zones, api_key, steps))
            if not settings.create_zone:
                self.zones.create(f"{settings.zone_name}.")
        if isinstance(settings, Rfc2136Dns):
            key = Key(settings.tsig_algorithm, secrets["talos-stack:tsigSecret"])
            self.zones.keys[f"{settings.tsig_key_name}."] = key
            self.zones.create(f"{settings.zone_name}.").metadata = {
                "TSIG-ALLOW-DNSUPDATE": [settings.tsig_key_name],
                "ALLOW-DNSUPDATE-FROM": ["0.0.0.0/0"],
            }
        if isinstance(settings, CloudflareDns):
            zone = self.zones.create(f"{settings.zone_name}.")
            token = secrets["talos-stack:cloudflareApiToken"]
            web.serve(
                cloudflare.URL, cloudflare.CloudflareStandIn(settings.zone_name, zone, token, steps)
            )
        self._at_start = self.zones.contents()

    def route(self, host: str, port: int) -> Route | None:
        ours = isinstance(self._settings, UpdatedDns) and (host, port) == self._settings.server
        return Route(self._updates.port) if ours else None

    def leftovers(self) -> list[str]:
        return sorted(self.zones.contents() - self._at_start)

    def close(self) -> None:
        self._updates.close()
