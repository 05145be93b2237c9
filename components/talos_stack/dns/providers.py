"""The dynamic resources of DNS. State names these classes, so they stay here.

Each imports its client only when it has work to do, which keeps previews quick.
"""

from typing import TYPE_CHECKING

from talos_stack.dns.ownership import ForeignRecord
from talos_stack.dynamic import Props, Provider, Resource
from talos_stack.errors import StackError
from talos_stack.registry import DNS_PROVIDERS
from talos_stack.waiting import progress

if TYPE_CHECKING:
    from talos_stack.dns.powerdns import PowerDnsApi
    from talos_stack.settings.dns import ZoneClient


def _api(props: Props) -> "PowerDnsApi":
    from talos_stack.dns.powerdns import PowerDnsApi

    return PowerDnsApi(props["apiUrl"], props["apiKey"])


def _zone(props: Props) -> "ZoneClient":
    if props["provider"] not in DNS_PROVIDERS:
        raise StackError(
            f"The record {props['name']} was made through the DNS provider `{props['provider']}`, "
            "which is not installed. Fix: install the package that provides it."
        )
    client: ZoneClient = DNS_PROVIDERS[props["provider"]].client(props)
    return client


class ZoneProvider(Provider):
    replaced_by = ("name",)
    secret = ("apiKey",)

    def converge(self, olds: Props | None, news: Props) -> None:
        _api(news).put_zone(news["name"], news["nameservers"], news["owner"])

    def remove(self, props: Props) -> None:
        if foreign := _api(props).delete_zone(props["name"], props["owner"]):
            progress(
                f"warning: kept the zone {props['name']}, since it holds records that this stack "
                f"did not create: {', '.join(foreign[:5])}"
            )

    def observe(self, props: Props) -> Props | None:
        found = _api(props).nameservers(props["name"], props["owner"])
        if found is None:
            return None
        return props if found == sorted(props["nameservers"]) else props | {"nameservers": found}


class UpdateKeyProvider(Provider):
    replaced_by = ("name", "zone")
    secret = ("apiKey", "secret")

    def converge(self, olds: Props | None, news: Props) -> None:
        key = news["zone"], news["name"], news["algorithm"], news["secret"]
        _api(news).put_key(*key, ours=olds is not None, shared=news.get("shared", False))

    def remove(self, props: Props) -> None:
        _api(props).delete_key(props["zone"], props["name"])

    def observe(self, props: Props) -> Props:
        key = props["zone"], props["name"], props["secret"]
        return props | {"mayUpdate": _api(props).key_works(*key, props.get("shared", False))}


class RecordProvider(Provider):
    replaced_by = ("name", "zone", "provider", "type")
    secret = ("secret",)

    def converge(self, olds: Props | None, news: Props) -> None:
        try:
            _zone(news).put(news["name"], news["address"], int(news["ttl"]), news["overwrite"])
        except ForeignRecord as error:
            fix = f'Delete it, or let the stack take it over with `overwrite: ["{news["host"]}"]`'
            raise StackError(f"{error} {fix} under dns.") from None

    def remove(self, props: Props) -> None:
        _zone(props).delete(props["name"], props["address"])

    def observe(self, props: Props) -> Props | None:
        found = _zone(props).read(props["name"], props.get("type", "A"))
        if found is None:
            return None
        # `address` stays ours, since that is the only value that `destroy` may delete.
        addresses, ttl = found
        return props | {"served": addresses, "ttl": ttl}


class PowerDnsZone(Resource, name="PowerDnsZone", provider=ZoneProvider):
    """A zone that the stack has made."""


class PowerDnsKey(Resource, name="PowerDnsKey", provider=UpdateKeyProvider):
    """A TSIG key, and its right to update the zone."""


class DnsRecord(Resource, name="DnsRecord", provider=RecordProvider):
    """One address record, or an alias."""
