"""The cluster's names, with whatever the provider needs before it can hold them."""

from pkgutil import resolve_name

import pulumi
import pulumi_random as random

from talos_stack.component import Component, part
from talos_stack.dns.powerdns import API_KEY, PowerDns
from talos_stack.dns.providers import DnsRecord, PowerDnsKey, PowerDnsZone
from talos_stack.secrets import Generated, Secrets
from talos_stack.settings.dns import DnsSettings, ManagedDns

# The only one that Cloudflare gives a proxied record.
_AUTOMATIC_TTL = 1


class Dns(Component):
    """Makes the zone and its key where asked to, and then one record for each call of `record`."""

    def __init__(
        self, settings: DnsSettings | None, secrets: Secrets, opts: pulumi.ResourceOptions
    ) -> None:
        super().__init__("talos-stack:dns:Dns", part(opts, "dns"), opts)
        self.settings = settings
        self.records: dict[str, pulumi.Input[str]] = {}
        self.ipv6_records: dict[str, pulumi.Input[str]] = {}
        self.facts: dict[str, pulumi.Output[str]] = {}
        if isinstance(settings, ManagedDns):
            # Random, so that a stack of the same name in another backend is not taken for us.
            self.owner = random.RandomId(self.part("owner"), byte_length=8, opts=self.after()).hex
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
                **({} if kind == "A" else {"type": kind}),
            }
            # No host name has a slash in it.
            DnsRecord(self.part(f"{host}/ipv6" if kind == "AAAA" else host), props, self.after())


def make_powerdns_zone(dns: Dns, settings: PowerDns, secrets: Secrets) -> pulumi.Output[str]:
    """Returns the TSIG secret. A resource that uses it waits until the key may update the zone."""
    api = {"apiUrl": settings.api_url, "apiKey": secrets[API_KEY]}
    zones: list[pulumi.Resource] = []
    if settings.create_zone:
        zone = {"name": settings.zone_name, "nameservers": list(settings.nameservers)}
        props = {**api, **zone, "owner": dns.owner}
        zones.append(PowerDnsZone(dns.part("zone"), props, dns.after()))
    generated = Generated(secrets.get(settings.secret_key), length=32, base64=True)
    secret = generated.make(dns.part("tsig-secret"), dns.after())
    key = {
        "name": settings.key_name(),
        "zone": settings.zone_name,
        "algorithm": settings.tsig_algorithm,
        "secret": secret,
        "mayUpdate": True,
        **({} if settings.create_zone else {"shared": True}),
    }
    made = PowerDnsKey(dns.part("tsig-key"), {**api, **key}, dns.after(*zones))
    return pulumi.Output.all(secret, made.urn).apply(lambda both: str(both[0]))
