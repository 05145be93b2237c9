"""The cluster's names, with whatever the provider needs before it can hold them."""

from dataclasses import dataclass

import pulumi
import pulumi_random as random

from talos_stack.dns.providers import DnsRecord, PowerDnsKey, PowerDnsZone
from talos_stack.secrets import Generated, Secrets
from talos_stack.settings.dns import DnsSettings, ManagedDns, PowerDns, UpdatedDns


@dataclass(frozen=True)
class UpdateAccess:
    """What it takes to write records, for us and for cert-manager."""

    settings: ManagedDns
    secret: pulumi.Output[str]
    made_by: list[pulumi.Resource]


def _way_in(settings: ManagedDns) -> dict[str, object]:
    if not isinstance(settings, UpdatedDns):
        return {"provider": settings.provider}
    return {
        "provider": "rfc2136",
        "server": settings.server.host,
        "port": settings.server.port,
        "keyName": settings.key_name(),
        "algorithm": settings.tsig_algorithm,
    }


class Dns(pulumi.ComponentResource):
    """Makes the zone and its key where asked to, and then one record for each call of `record`."""

    def __init__(
        self,
        settings: DnsSettings | None,
        secrets: Secrets,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("talos-stack:dns:Dns", "dns", None, opts)
        self.settings = settings
        self.records: dict[str, pulumi.Input[str]] = {}
        self.ipv6_records: dict[str, pulumi.Input[str]] = {}
        self.access: UpdateAccess | None = None
        self._child = pulumi.ResourceOptions(parent=self)
        if isinstance(settings, ManagedDns):
            # Random, so that a stack of the same name in another backend is not taken for us.
            self._owner = random.RandomId("owner", byte_length=8, opts=self._child).hex
            if isinstance(settings, PowerDns):
                self.access = self._prepare_powerdns(settings, secrets)
            else:
                self.access = UpdateAccess(settings, secrets[settings.secrets()[0].key], [])
        self.register_outputs({})

    def record(self, host: str, address: pulumi.Input[str], kind: str = "A") -> None:
        assert self.settings, "a stack with no domain has no records"
        name = f"{host}.{self.settings.domain}"
        (self.records if kind == "A" else self.ipv6_records)[name] = address
        if access := self.access:
            settings = access.settings
            props = {
                "name": name,
                "address": address,
                "ttl": settings.ttl,
                "overwrite": host in settings.overwrite,
                "owner": self._owner,
                "zone": settings.zone_name,
                "secret": access.secret,
                **_way_in(settings),
                **({} if kind == "A" else {"type": kind}),
            }
            DnsRecord(host, props, self._after(access.made_by, secret=["secret"]))

    def _prepare_powerdns(self, settings: PowerDns, secrets: Secrets) -> UpdateAccess:
        api = {"apiUrl": settings.api_url, "apiKey": secrets["pdnsApiKey"]}
        zones: list[pulumi.Resource] = []
        if settings.create_zone:
            zone = {"name": settings.zone_name, "nameservers": list(settings.nameservers)}
            props = {**api, **zone, "owner": self._owner}
            zones.append(PowerDnsZone(props, self._after([], secret=["apiKey"])))
        generated = Generated(secrets.get("tsigSecret"), length=32, base64=True)
        secret = generated.make("tsig-secret", self._child)
        key = {
            "name": settings.key_name(),
            "zone": settings.zone_name,
            "algorithm": settings.tsig_algorithm,
            "secret": secret,
        }
        made = PowerDnsKey({**api, **key}, self._after(zones, secret=["apiKey", "secret"]))
        return UpdateAccess(settings, secret, [made])

    def _after(self, first: list[pulumi.Resource], secret: list[str]) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(
            parent=self, depends_on=first, additional_secret_outputs=secret
        )
