"""The few calls of Hetzner's API that the provider does not make, or not in plain words.

Hetzner's own library reads every page of a list, and tries a transient failure six times.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import hcloud
import requests
from hcloud.actions import ActionException
from hcloud.firewalls import Firewall, FirewallResource
from hcloud.load_balancers import LoadBalancer
from hcloud.server_types import BoundServerType
from hcloud.servers import BoundServer

from talos_stack.common.errors import StackError
from talos_stack.common.masking import masked
from talos_stack.common.waiting import NotYet, progress, wait_for
from talos_stack.settings.problems import suggest

_NEW_TOKEN = (
    "Fix: make a Read & Write token under Security > API tokens in the project's console, and run "
    "`pulumi config set --secret hcloud:token`."
)
_BUSY_STATUSES = 429, 502, 504
_SECONDS_TO_DELETE = 300


class NotFound(NotYet):
    """The project holds no such thing."""


class _Protected(NotYet):
    """The resource is protected from deletion."""


class InvalidInput(NotYet):
    """The token may make the request, but its content is refused."""


class NoRoom(NotYet):
    """Hetzner, the project's limits or the server have no room for what was asked."""


_BY_CODE = {
    "not_found": NotFound,
    "protected": _Protected,
    "invalid_input": InvalidInput,
    "invalid_server_type": NoRoom,
    "resource_unavailable": NoRoom,
    "resource_limit_exceeded": NoRoom,
}


def delete_server(token: str, provider_id: str) -> None:
    """Deletes the server behind a Node's `hcloud://ID`, and waits until it is gone."""
    identity = provider_id.removeprefix("hcloud://")
    if identity == provider_id or not identity.isdigit():
        raise StackError(f"`{provider_id}` does not name a server of Hetzner Cloud.")
    api = HetznerApi(token)
    wait_for(f"the server {identity} to go", lambda: api.delete(identity), _SECONDS_TO_DELETE)


def plan_problems(
    known: Mapping[str, BoundServerType], plans: Mapping[str, str], location: str
) -> Iterator[str]:
    """`plans` maps each setting's key to the plan that it asks for."""
    offers = {
        name: {place.location.name: place.available is not False for place in kind.locations or ()}
        for name, kind in known.items()
    }
    here = [name for name, places in offers.items() if places.get(location)]
    for key, plan in plans.items():
        if plan not in offers:
            yield f"{key} = {plan}: is not a plan of Hetzner's. Fix: {suggest(plan, here)}"
        elif plan not in here:
            state = "is sold out" if location in offers[plan] else "is not offered"
            yield f"{key} = {plan}: {state} in {location}. Fix: use one of {', '.join(here)}."


class HetznerApi:
    def __init__(self, token: str) -> None:
        self._token = token
        self.client = hcloud.Client(token, application_name="talos-stack", timeout=30)
        # The library backs off in silence for up to a minute, and has no public hook to say so.
        # If a release of the library renames its session, only that report is lost.
        with suppress(AttributeError):
            self.client._client._session.hooks["response"].append(_report_if_busy)

    def check_may_write(self) -> None:
        # An empty request creates nothing. A token that may write gets "invalid input" back.
        with suppress(InvalidInput), self.typed_errors():
            self.client.request("POST", "/ssh_keys", json={})

    def plans(self) -> dict[str, BoundServerType]:
        with self.typed_errors():
            return {str(kind.name): kind for kind in self.client.server_types.get_all()}

    def servers(self, selector: str) -> list[BoundServer]:
        with self.typed_errors():
            return self.client.servers.get_all(label_selector=selector)

    def uncovered(self, firewall: int, selector: str) -> list[BoundServer]:
        def firewalls_of(server: BoundServer) -> list[int | None]:
            applied = server.public_net.firewalls if server.public_net else None
            return [each.firewall.id for each in applied or ()]

        return [server for server in self.servers(selector) if firewall not in firewalls_of(server)]

    def cover(self, firewall: int, servers: Collection[BoundServer]) -> None:
        resources = [FirewallResource("server", server) for server in servers]
        with self.typed_errors():
            apply = self.client.firewalls.apply_to_resources
            for action in apply(Firewall(firewall), resources) if resources else ():
                action.wait_until_finished()

    def delete_servers(self, selector: str) -> None:
        """Raises `NotYet` until the servers are gone."""
        if servers := self.servers(selector):
            for server in servers:
                self._start_deleting(server)
            raise NotYet(f"{len(servers)} are still there")

    def delete(self, server: str) -> None:
        """Raises `NotYet` until the server is gone."""
        with suppress(NotFound), self.typed_errors():
            self._start_deleting(self.client.servers.get_by_id(int(server)))
            raise NotYet("it is still there")

    def protect_balancer(self, identity: str, is_protected: bool) -> None:
        with suppress(NotFound), self.typed_errors():
            self.client.load_balancers.change_protection(LoadBalancer(int(identity)), is_protected)

    def delete_empty_groups(self, selector: str, but: Collection[str] = ()) -> None:
        with self.typed_errors():
            for group in self.client.placement_groups.get_all(label_selector=selector):
                if not group.servers and str(group.id) not in but:
                    group.delete()

    def _start_deleting(self, server: BoundServer) -> None:
        if server.status == "deleting":
            return
        try:
            with suppress(NotFound), self.typed_errors():
                server.delete()
        except _Protected:
            raise StackError(
                f"The server {server.name} is protected from deletion. Fix: lift its "
                "protection in Hetzner's console."
            ) from None

    @contextmanager
    def typed_errors(self) -> Iterator[None]:
        try:
            yield
        except hcloud.APIException as error:
            if error.code == "token_readonly":
                raise StackError(f"hcloud:token can only read. {_NEW_TOKEN}") from None
            if error.code in ("unauthorized", 401):
                raise StackError(f"Hetzner does not know hcloud:token. {_NEW_TOKEN}") from None
            raise _BY_CODE.get(str(error.code), NotYet)(f"Hetzner answered: {error}") from None
        except ActionException as error:
            raise NoRoom(f"Hetzner could not do it: {error}") from None
        except requests.RequestException as error:
            cause = masked(str(error), [self._token])
            raise NotYet(f"Hetzner's API does not answer ({cause})") from None


def _report_if_busy(answer: requests.Response, **_: Any) -> None:
    if answer.status_code in _BUSY_STATUSES:
        progress(f"Hetzner answered {answer.status_code}: {answer.text[:200]}")
