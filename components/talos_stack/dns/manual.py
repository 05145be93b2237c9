"""DNS that the user keeps by hand."""

from typing import ClassVar, Literal

from talos_stack.settings.dns import DnsSettings


class ManualDns(DnsSettings):
    """You create the records. The stack output `dnsRecords` lists them."""

    issues_wildcards: ClassVar[bool] = False

    provider: Literal["manual"] = "manual"
