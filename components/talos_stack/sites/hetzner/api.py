"""The few calls of Hetzner's API that the provider does not make, or not in plain words.

Hetzner's own library reads every page of a list, and tries a transient failure six times.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import hcloud
import requests
from hcloud.load_balancers import LoadBalancer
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


class _NotFound(NotYet):
    """The project holds no such thing."""


class _Protected(NotYet):
    """The resource is protected from deletion."""


class _InvalidInput(NotYet):
    """The token may make the request, but its content is refused."""


_BY_CODE = {"not_found": _NotFound, "protected": _Protected, "invalid_input": _InvalidInput}


def delete_server(token: str, provider_id: str) -> None:
    """Deletes the server behind a Node's `hcloud://ID`, and waits until it is gone."""
    identity = provider_id.removeprefix("hcloud://")
    if identity == provider_id or not identity.isdigit():
        raise StackError(f"`{provider_id}` does not name a server of Hetzner Cloud.")
    api = HetznerApi(token)
    wait_for(f"the server {identity} to go", lambda: api.delete(identity), _SECONDS_TO_DELETE)


class HetznerApi:
    def __init__(self, token: str) -> None:
        self._token = token
        self._client = hcloud.Client(token, application_name="talos-stack", timeout=30)
        # The library backs off in silence for up to a minute, and has no public hook to say so.
        # If a release of the library renames its session, only that report is lost.
        with suppress(AttributeError):
            self._client._client._session.hooks["response"].append(_report_if_busy)

    def check_may_write(self) -> None:
        # An empty request creates nothing. A token that may write gets "invalid input" back.
        with suppress(_InvalidInput), self._typed_errors():
            self._client.request("POST", "/ssh_keys", json={})

    def plan_problems(self, plans: dict[str, str], location: str) -> Iterator[str]:
        """`plans` maps each setting's key to the plan that it asks for."""
        with self._typed_errors():
            offers = {
                str(kind.name): {
                    place.location.name: place.available is not False
                    for place in kind.locations or ()
                }
                for kind in self._client.server_types.get_all()
            }
        here = [name for name, places in offers.items() if places.get(location)]
        for key, plan in plans.items():
            if plan not in offers:
                yield f"{key} = {plan}: is not a plan of Hetzner's. Fix: {suggest(plan, here)}"
            elif plan not in here:
                state = "is sold out" if location in offers[plan] else "is not offered"
                yield f"{key} = {plan}: {state} in {location}. Fix: use one of {', '.join(here)}."

    def servers(self, selector: str) -> list[BoundServer]:
        with self._typed_errors():
            return self._client.servers.get_all(label_selector=selector)

    def delete_servers(self, selector: str) -> None:
        """Raises `NotYet` until the servers are gone."""
        if servers := self.servers(selector):
            for server in servers:
                self._start_deleting(server)
            raise NotYet(f"{len(servers)} are still there")

    def delete(self, server: str) -> None:
        """Raises `NotYet` until the server is gone."""
        with suppress(_NotFound), self._typed_errors():
            self._start_deleting(self._client.servers.get_by_id(int(server)))
            raise NotYet("it is still there")

    def protect_balancer(self, identity: str, is_protected: bool) -> None:
        with suppress(_NotFound), self._typed_errors():
            self._client.load_balancers.change_protection(LoadBalancer(int(identity)), is_protected)

    def delete_empty_groups(self, selector: str, but: Collection[str] = ()) -> None:
        with self._typed_errors():
            for group in self._client.placement_groups.get_all(label_selector=selector):
                if not group.servers and str(group.id) not in but:
                    group.delete()

    def _start_deleting(self, server: BoundServer) -> None:
        if server.status == "deleting":
            return
        try:
            with suppress(_NotFound), self._typed_errors():
                server.delete()
        except _Protected:
            raise StackError(
                f"The server {server.name} is protected from deletion. Fix: lift its "
                "protection in Hetzner's console."
            ) from None

    @contextmanager
    def _typed_errors(self) -> Iterator[None]:
        try:
            yield
        except hcloud.APIException as error:
            if error.code == "token_readonly":
                raise StackError(f"hcloud:token can only read. {_NEW_TOKEN}") from None
            if error.code in ("unauthorized", 401):
                raise StackError(f"Hetzner does not know hcloud:token. {_NEW_TOKEN}") from None
            raise _BY_CODE.get(str(error.code), NotYet)(f"Hetzner answered: {error}") from None
        except requests.RequestException as error:
            cause = masked(str(error), [self._token])
            raise NotYet(f"Hetzner's API does not answer ({cause})") from None


def _report_if_busy(answer: requests.Response, **_: Any) -> None:
    if answer.status_code in _BUSY_STATUSES:
        progress(f"Hetzner answered {answer.status_code}: {answer.text[:200]}")
