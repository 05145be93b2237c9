"""The few calls of Hetzner's API that the provider does not make, or not in plain words."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2
import tenacity

from talos_stack.documents import dig
from talos_stack.errors import StackError
from talos_stack.settings.problems import suggest
from talos_stack.waiting import NotYet, progress, wait_for

_URL = "https://api.hetzner.cloud/v1"
_NEW_TOKEN = (
    "Fix: make a Read & Write token under Security > API tokens in the project's console, and run "
    "`pulumi config set --secret hcloud:token`."
)
# Hetzner's own client tries these again, and waits in the same way.
_PASSING_CODES = "rate_limit_exceeded", "conflict", "bad_gateway", "timeout"
_PASSING_STATUSES = 429, 502, 504
_ATTEMPTS = 6
_BACK_OFF = tenacity.wait_exponential_jitter(initial=1, max=60)
_SECONDS_TO_DELETE = 300


class _Busy(NotYet):
    """The same request may well succeed a little later."""


def delete_server(token: str, provider_id: str) -> None:
    """Deletes the server behind a Node's `hcloud://ID`, and waits until it is gone."""
    identity = provider_id.removeprefix("hcloud://")
    if identity == provider_id or not identity.isdigit():
        raise StackError(f"`{provider_id}` does not name a server of Hetzner Cloud.")
    api = HetznerApi(token)
    wait_for(f"the server {identity} to go", lambda: api.delete(identity), _SECONDS_TO_DELETE)


@dataclass(frozen=True)
class HetznerApi:
    token: str = field(repr=False)

    def check_may_write(self) -> None:
        # With nothing in it, this makes nothing, and a token that may write is told so.
        self._send("POST", "ssh_keys", json={})

    def plan_problems(self, plans: dict[str, str], location: str) -> Iterator[str]:
        """`plans` has each plan by the key that asks for it."""
        offers = {
            one["name"]: {place["name"]: place.get("available", True) for place in one["locations"]}
            for one in self._list("server_types")
        }
        here = [name for name, places in offers.items() if places.get(location)]
        for key, plan in plans.items():
            if plan not in offers:
                yield f"{key} = {plan}: is not a plan of Hetzner's. Fix: {suggest(plan, here)}"
            elif plan not in here:
                state = "is sold out" if location in offers[plan] else "is not offered"
                yield f"{key} = {plan}: {state} in {location}. Fix: use one of {', '.join(here)}."

    def servers(self, selector: str) -> list[Any]:
        return list(self._list("servers", label_selector=selector))

    def delete_servers(self, selector: str) -> None:
        """Raises `NotYet` until they are gone."""
        if servers := self.servers(selector):
            for server in servers:
                self._start_deleting(server)
            raise NotYet(f"{len(servers)} are still there")

    def delete(self, server: str) -> None:
        """Raises `NotYet` until it is gone."""
        if (answer := self._send("GET", f"servers/{server}")).status_code != 404:
            self._start_deleting(_accepted(answer).json()["server"])
            raise NotYet("it is still there")

    def protect_balancer(self, identity: str, is_protected: bool) -> None:
        path = f"load_balancers/{identity}/actions/change_protection"
        answer = self._send("POST", path, json={"delete": is_protected})
        if answer.status_code != 404:
            _accepted(answer)

    def delete_empty_groups(self, selector: str, but: Collection[str] = ()) -> None:
        for group in list(self._list("placement_groups", label_selector=selector)):
            if not group["servers"] and str(group["id"]) not in but:
                _accepted(self._send("DELETE", f"placement_groups/{group['id']}"))

    def _start_deleting(self, server: Any) -> None:
        if server["status"] == "deleting":
            return
        answer = self._send("DELETE", f"servers/{server['id']}")
        if _code(answer) == "protected":
            raise StackError(
                f"The server {server['name']} is protected from deletion. Fix: lift its "
                "protection in Hetzner's console."
            )
        if answer.status_code != 404:
            _accepted(answer)

    def _list(self, what: str, **query: str) -> Iterator[Any]:
        page = 1
        while page:
            asked = {**query, "page": page, "per_page": 50}
            answer = _accepted(self._send("GET", what, params=asked)).json()
            yield from answer[what]
            page = answer["meta"]["pagination"]["next_page"]

    def _send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Busy),
            wait=_BACK_OFF,
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            before_sleep=_report,
            reraise=True,
        )
        return retrying(self._send_once, method, path, **options)

    def _send_once(self, method: str, path: str, **options: Any) -> httpx2.Response:
        headers = {"Authorization": f"Bearer {self.token}"}
        try:
            answer = httpx2.request(
                method, f"{_URL}/{path}", headers=headers, timeout=30, **options
            )
        except httpx2.HTTPError as error:
            failure = _Busy if isinstance(error, httpx2.TimeoutException) else NotYet
            raise failure(f"Hetzner's API does not answer ({error})") from None
        if answer.status_code in _PASSING_STATUSES or _code(answer) in _PASSING_CODES:
            raise _Busy(_complaint(answer))
        if answer.is_error and "token_readonly" in answer.text:
            raise StackError(f"hcloud:token can only read. {_NEW_TOKEN}")
        if answer.status_code == 401:
            raise StackError(f"Hetzner does not know hcloud:token. {_NEW_TOKEN}")
        return answer


def _accepted(answer: httpx2.Response) -> httpx2.Response:
    if answer.is_error:
        raise NotYet(_complaint(answer))
    return answer


def _complaint(answer: httpx2.Response) -> str:
    return f"Hetzner answered {answer.status_code}: {answer.text[:200]}"


def _code(answer: httpx2.Response) -> str:
    with suppress(ValueError):
        return str(dig(answer.json(), "error.code", "")) if answer.is_error else ""
    return ""


def _report(attempt: tenacity.RetryCallState) -> None:
    cause = attempt.outcome and attempt.outcome.exception()
    progress(f"{cause}. Trying again in {attempt.upcoming_sleep:.0f} s.")
