"""The cluster's names, with whatever the provider needs before it can hold them."""

from collections.abc import Callable, Mapping
from itertools import chain, count
from pkgutil import resolve_name

import pulumi
import pulumi_random as random

from talos_stack.common.documents import Document
from talos_stack.dns.powerdns import API_KEY, PowerDns
from talos_stack.runtime.component import Component, part
from talos_stack.runtime.dns_providers import DnsRecord, PowerDnsKey, PowerDnsZone
from talos_stack.runtime.secrets import Generated, Secrets
from talos_stack.settings.dns import DnsSettings, ManagedDns

# The only TTL that Cloudflare allows for a proxied record.
_AUTOMATIC_TTL = 1
_OWNER = "random:index/randomId:RandomId"
_ZONE = "pulumi-python:dynamic/talos-stack:PowerDnsZone"
Recorded = Callable[[str], Mapping[str, Document]]
"""The cluster's resources of one type in the state, by name."""


class Dns(Component):
    """Makes the zone and its key where asked to, and then one record for each call of `record`."""

    def __init__(
        self,
        settings: DnsSettings | None,
        secrets: Secrets,
        recorded: Recorded,
        opts: pulumi.ResourceOptions,
    ) -> None:
        super().__init__("talos-stack:dns:Dns", part(opts, "dns"), opts)
        self.settings, self.recorded = settings, recorded
        self.records: dict[str, pulumi.Input[str]] = {}
        self.ipv6_records: dict[str, pulumi.Input[str]] = {}
        self.facts: dict[str, pulumi.Output[str]] = {}
        self.api: dict[str, pulumi.Input[str]] = {}
        """PowerDNS's API, through which a record is deleted once its TSIG key has changed."""
        # The owner outlives `dns`, so that a zone that had to be kept is ours again later.
        if isinstance(settings, ManagedDns) or "owner" in recorded(_OWNER):
            # Random, so that a stack of the same name in another backend is not taken for us.
            self.owner = random.RandomId(self.part("owner"), byte_length=8, opts=self.after()).hex
        if isinstance(settings, ManagedDns):
            self.facts["dns.secret"] = (
                resolve_name(settings.setup)(self, settings, secrets)
                if settings.setup
                else secrets[settings.secret_key]
            )
        self.register_outputs({})

    def record(self, host: str, address: pulumi.Input[str], kind: str = "A") -> None:
        settings = self.settings
        assert settings, "a stack with no domain has no records"
        name = settings.name_of(host)
        (self.ipv6_records if kind == "AAAA" else self.records)[name] = address
        if isinstance(settings, ManagedDns) and settings.writes(host):
            props = {
                "name": name,
                "host": host,
                "address": address,
                "served": [address],
                "ttl": _AUTOMATIC_TTL if kind == "CNAME" else settings.ttl,
                "overwrite": host in settings.overwrite,
                "owner": self.owner,
                "zone": settings.zone_name,
                "secret": self.facts["dns.secret"],
                **settings.connection(),
                **self.api,
                **({} if kind == "A" else {"type": kind}),
            }
            # No host name has a slash in it.
            DnsRecord(self.part(f"{host}/ipv6" if kind == "AAAA" else host), props, self.after())


def make_powerdns_zone(dns: Dns, settings: PowerDns, secrets: Secrets) -> pulumi.Output[str]:
    """Returns the TSIG secret. A resource that uses it waits until the key may update the zone."""
    api = dns.api = {"apiUrl": settings.api_url, "apiKey": secrets[API_KEY]}
    zones: list[pulumi.Resource] = []
    if settings.create_zone:
        zone = {"name": settings.zone_name, "nameservers": list(settings.nameservers)}
        props = {**api, **zone, "owner": dns.owner}
        zones.append(
            PowerDnsZone(dns.part(_zone_resource_name(dns.recorded, settings)), props, dns.after())
        )
    generated = Generated(secrets.get(settings.secret_key), length=32, base64=True)
    secret = generated.make(dns.part("tsig-secret"), dns.after())
    key = {
        "name": settings.key_name(),
        "zone": settings.zone_name,
        "algorithm": settings.tsig_algorithm,
        "secret": secret,
        "isSecretGiven": settings.secret_key in secrets,
        "mayUpdate": True,
        **({} if settings.create_zone else {"shared": True}),
    }
    made = PowerDnsKey(dns.part("tsig-key"), {**api, **key}, dns.after(*zones))
    # Records depend on the zone itself too, since the key may move to another zone before they go.
    first = [resource.urn for resource in (made, *zones)]
    return pulumi.Output.all(secret, *first).apply(lambda values: str(values[0]))


def _zone_resource_name(recorded: Recorded, settings: PowerDns) -> str:
    """The name under which the state has this zone, or else one that no other zone has.

    A replacement would either delete the old zone before its records or, when a failed run is taken
    back, delete the zone that is wanted again.
    """
    zones = recorded(_ZONE)
    for name, zone in zones.items():
        if (zone.get("name"), zone.get("apiUrl")) == (settings.zone_name, settings.api_url):
            return name
    names = chain(["zone"], (f"zone-{number}" for number in count(2)))
    return next(name for name in names if name not in zones)
