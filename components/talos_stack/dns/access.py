"""The ways to reach what the state records at a DNS server, with the secrets that may work."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.settings.registry import DNS_PROVIDERS

if TYPE_CHECKING:
    from talos_stack.dns.powerdns import PowerDnsApi
    from talos_stack.settings.dns import ZoneClient

Configured = Callable[[str], str | None]
"""Looks up a secret in the stack's configuration, even one that no setting uses any more."""
# This is not a setting, since it must also work for `destroy` and with no stack file.
_ABANDON = "TALOS_STACK_ABANDON_DNS"
IF_GONE = (
    f"If the server is gone for good, run the command with {_ABANDON}=1 in its environment, "
    "which forgets what cannot be deleted."
)


def may_abandon() -> bool:
    return os.environ.get(_ABANDON) == "1"


def api_of(props: Document) -> "PowerDnsApi":
    from talos_stack.dns.powerdns import PowerDnsApi

    return PowerDnsApi(props["apiUrl"], props["apiKey"])


def zone_of(record: Document) -> "ZoneClient":
    if record["provider"] not in DNS_PROVIDERS:
        raise StackError(
            f"The record {record['name']} was made through the DNS provider "
            f"`{record['provider']}`, which is not installed. Fix: install the package that "
            "provides it."
        )
    client: ZoneClient = DNS_PROVIDERS[record["provider"]].client(record)
    return client


def with_rotated_secrets(props: Document, configured: Configured) -> Iterator[Document]:
    """A copy of the props with the secrets that the configuration has now, if those are new."""
    secrets = {prop: configured(key) for prop, key in secret_keys(props).items()}
    if rotated := {prop: new for prop, new in secrets.items() if new and new != props[prop]}:
        yield props | rotated


def ways_out(props: Document) -> str:
    """The fix to suggest when a deletion cannot reach the server or is denied."""
    keys = secret_keys(props)
    key = keys.get("apiKey") or keys.get("secret", "NAME")
    command = f"pulumi config set --secret talos-stack:{key}"
    fix = f"if the secret has changed, set the new one with `{command}` and run `pulumi up`"
    return f"Fix: {fix}. {IF_GONE}"


def secret_keys(props: Document) -> dict[str, str]:
    """For each prop that holds a secret, its key in the stack's configuration."""
    from talos_stack.dns.powerdns import API_KEY

    keys = {"apiKey": API_KEY} if "apiUrl" in props else {}
    if props.get("provider", "") in DNS_PROVIDERS:
        keys["secret"] = DNS_PROVIDERS[props["provider"]].secret_key
    return keys
