"""The dynamic resources of DNS.

Each imports its client only when it has work to do, which keeps previews quick.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from pulumi import dynamic

from talos_stack.common.errors import StackError
from talos_stack.common.waiting import progress
from talos_stack.dns.access import (
    IF_GONE,
    api_of,
    may_abandon,
    ways_out,
    with_rotated_secrets,
    zone_of,
)
from talos_stack.dns.ownership import ForeignRecord, NoAccess
from talos_stack.runtime import dns_run
from talos_stack.runtime.dynamic import Props, Provider, Resource

if TYPE_CHECKING:
    from talos_stack.dns.powerdns import PowerDnsApi


def _server(record: Props) -> tuple[object, ...]:
    return record["provider"], record.get("server"), record.get("port")


def _place(record: Props) -> tuple[object, ...]:
    return *_server(record), record["zone"]


def _is_same_record(first: Props, second: Props) -> bool:
    """An alias takes the place of an A record, and an AAAA record stands beside both."""
    is_same_family = (first.get("type") == "AAAA") == (second.get("type") == "AAAA")
    return is_same_family and (_place(first), first["name"]) == (_place(second), second["name"])


def _delete(
    what: str, props: Props, attempts: Iterable[Callable[[], None]], has_moved: bool
) -> None:
    """Stops at the first attempt that has access."""
    errors: list[StackError] = []
    for attempt in attempts:
        try:
            attempt()
            return
        except NoAccess as error:
            errors.append(error)
        except StackError as error:
            if not may_abandon():
                raise StackError(f"Cannot delete {what}. {error} {IF_GONE}") from None
            errors.append(error)
    if not has_moved and not may_abandon():
        raise StackError(f"Cannot delete {what}. {errors[0]} {ways_out(props)}")
    # A server that is gone must not keep the stack from moving to another.
    progress(f"warning: {what} may be left where the stack's DNS was before. {errors[0]}")


def _delete_by_api(what: str, props: Props, delete: Callable[["PowerDnsApi"], None]) -> None:
    url = props["apiUrl"]
    rotated = (access["apiKey"] for access in with_rotated_secrets(props, dns_run.configured.get))
    keys = dict.fromkeys([*dns_run.api_keys(url), props["apiKey"], *rotated])
    attempts = (partial(delete, api_of(props | {"apiKey": key})) for key in keys)
    _delete(what, props, attempts, dns_run.has_left(url))


def _delete_record(access: Props, record: Props) -> None:
    zone_of(access).delete(record["name"], record["address"])


@contextmanager
def _undone_by(undo: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    except StackError:
        with suppress(StackError):
            undo()
        raise


class _DnsProvider(Provider):
    """A step that fails is undone where the server allows it.

    It may have taken effect although its answer was lost. The state would not know that, and an
    edit that is then taken back would count as no change.
    """

    credentials: ClassVar[tuple[str, ...]] = ("apiKey",)
    unreadable: ClassVar[Props]
    """What a refresh records when it gets no usable answer. It counts as drift."""

    def check(self, _olds: Props, _news: Props) -> dynamic.CheckResult:
        dns_run.note(_news)
        return super().check(_olds, _news)

    def create(self, props: Props) -> dynamic.CreateResult:
        with _undone_by(partial(self.undo_creation, props)):
            return super().create(props)

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        current = {key: _news[key] for key in self.credentials if key in _news}
        with _undone_by(partial(self._restore, _olds | current)):
            return super().update(_id, _olds, _news)

    def delete(self, _id: str, _props: Props) -> None:
        with _undone_by(partial(self._restore, _props)):
            super().delete(_id, _props)

    def undo_creation(self, props: Props) -> None:
        self.remove(props)

    def _restore(self, props: Props) -> None:
        self.converge(props, props | {"overwrite": False})

    def observe(self, props: Props) -> Props | None:
        try:
            return self.look_up(props)
        except StackError as error:
            # `up --refresh` must go on, since it may bring a new secret or another server.
            progress(f"warning: could not read {props['name']}. {error}")
            return props | self.unreadable

    @abstractmethod
    def look_up(self, props: Props) -> Props | None: ...


class ZoneProvider(_DnsProvider):
    """Another zone or server is another resource, so that the old zone goes after its records."""

    secret = ("apiKey",)
    unreadable: ClassVar[Props] = {"nameservers": []}

    def converge(self, olds: Props | None, news: Props) -> None:
        api_of(news).put_zone(news["name"], news["nameservers"], news["owner"])

    def _restore(self, props: Props) -> None:
        # After a refresh that could not read the zone, the state does not know its NS records.
        if props["nameservers"]:
            super()._restore(props)

    def remove(self, props: Props) -> None:
        name, owner = props["name"], props["owner"]
        is_in_use = any(record["zone"] == name for record in dns_run.records(owner))

        def delete(api: "PowerDnsApi") -> None:
            if (foreign := api.delete_zone(name, owner)) and not is_in_use:
                progress(
                    f"warning: kept the zone {name}, since it holds records that this stack "
                    f"did not create: {', '.join(foreign[:5])}"
                )

        _delete_by_api(f"the zone {name}", props, delete)

    def look_up(self, props: Props) -> Props | None:
        nameservers = api_of(props).nameservers(props["name"], props["owner"])
        if nameservers is None:
            return None
        return (
            props
            if nameservers == sorted(props["nameservers"])
            else props | {"nameservers": nameservers}
        )


class UpdateKeyProvider(_DnsProvider):
    replaced_by = ("name", "zone", "apiUrl")
    computed = ("borrowed",)
    ignored = ("isSecretGiven",)
    secret = ("apiKey", "secret")
    unreadable: ClassVar[Props] = {"mayUpdate": False}

    def converge(self, olds: Props | None, news: Props) -> Props:
        api, key = api_of(news), (news["zone"], news["name"], news["algorithm"], news["secret"])
        if olds is None:
            # A key with a generated secret can only be ours, from a run that was interrupted.
            borrowed = news["isSecretGiven"] and api.has_key(news["name"])
        else:
            borrowed = olds.get("borrowed", False)
        api.put_key(*key, ours=olds is not None and not borrowed, shared=news.get("shared", False))
        return {"borrowed": borrowed}

    def undo_creation(self, props: Props) -> None:
        """Does nothing: `put_key` undoes its own work, as only it knows if the key was new."""

    def remove(self, props: Props) -> None:
        # With the provider `rfc2136`, the user may have taken over the key that the stack made.
        users = [
            (record["zone"], record["name"], record["address"], record["owner"])
            for record in dns_run.records()
            if record.get("keyName") == props["name"] and "apiUrl" not in record
        ]

        def delete(api: "PowerDnsApi") -> None:
            if not any(api.has_record(*record) for record in users):
                api.delete_key(props["zone"], props["name"])

        if not props.get("borrowed"):
            _delete_by_api(f"the TSIG key {props['name']}", props, delete)

    def look_up(self, props: Props) -> Props:
        key = props["zone"], props["name"], props["secret"]
        return props | {"mayUpdate": api_of(props).key_works(*key, props.get("shared", False))}


class RecordProvider(_DnsProvider):
    replaced_by = ("name", "zone", "provider", "server", "port", "type")
    secret = ("secret", "apiKey")
    credentials = ("secret", "keyName", "algorithm")
    unreadable: ClassVar[Props] = {"served": []}

    def converge(self, olds: Props | None, news: Props) -> None:
        try:
            zone_of(news).put(news["name"], news["address"], int(news["ttl"]), news["overwrite"])
        except ForeignRecord as error:
            fix = f'Delete it, or let the stack take it over with `overwrite: ["{news["host"]}"]`'
            raise StackError(f"{error} {fix} under dns.") from None

    def undo_creation(self, props: Props) -> None:
        # The record that was overwritten cannot be brought back, and ours is better than none.
        if not props["overwrite"]:
            self.remove(props)

    def remove(self, props: Props) -> None:
        name, address, zone = props["name"], props["address"], props["zone"]
        wanted = dns_run.records(props["owner"])
        if any(
            _is_same_record(record, props) and record["host"] != props["host"] for record in wanted
        ):
            # A new domain can make another host of the same name, and that one needs the record.
            return
        has_moved = bool(wanted) and _place(wanted[0]) != _place(props)
        if has_moved:
            # This raises if the new place does not work, so that a typo there deletes nothing.
            zone_of(wanted[0]).read(wanted[0]["name"])
        current = [record for record in wanted[:1] if _server(record) == _server(props)]
        accesses = [props, *(record | {"zone": zone} for record in current)]
        accesses += with_rotated_secrets(props, dns_run.configured.get)
        attempts: list[Callable[[], None]] = [
            *(partial(_delete_record, access, props) for access in accesses),
            *(
                partial(api_of(access).delete_record, zone, name, address, props["owner"])
                for access in accesses
                if "apiUrl" in access
            ),
        ]
        _delete(f"the record {name}", props, attempts, has_moved)

    def look_up(self, props: Props) -> Props | None:
        answer = zone_of(props).read(props["name"], props.get("type", "A"))
        if answer is None:
            return None
        # `address` stays ours, since that is the only value that `destroy` may delete.
        addresses, ttl = answer
        return props | {"served": addresses, "ttl": ttl}


class PowerDnsZone(Resource, name="PowerDnsZone", provider=ZoneProvider):
    """A zone that the stack has made."""


class PowerDnsKey(Resource, name="PowerDnsKey", provider=UpdateKeyProvider):
    """A TSIG key, and its right to update the zone."""


class DnsRecord(Resource, name="DnsRecord", provider=RecordProvider):
    """One address record, or an alias."""
