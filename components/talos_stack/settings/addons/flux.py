"""Settings of Flux."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field

from talos_stack.settings.addons.base import ChartAddon, Endpoint, Needs
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.base import Secret
from talos_stack.settings.problems import NO_VALUE, Invalid, Problem
from talos_stack.settings.values import Many, Text, Word, from_text, matching

if TYPE_CHECKING:
    from talos_stack.settings.stack import StackSettings

NAMESPACE = "flux-system"
HOOK = Endpoint(
    "flux", "flux-hook", ServiceRef(NAMESPACE, "webhook-receiver"), 80, "machines", optional=True
)


def _repository(text: str) -> str:
    # Flux does not take the short form that Git hosts show.
    url = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", text)
    if re.fullmatch(r"(https?://|ssh://[\w.-]+@)[\w.-]+(:\d{1,5})?/[!-~]+", url, re.ASCII):
        return url
    fix = "write https://HOST/PATH or ssh://git@HOST/PATH. A token goes in the secret fluxToken."
    raise Invalid("is not a Git repository's address", fix)


def _lines(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [line for line in value.splitlines() if line.strip() and not line.startswith("#")]


HostKey = Annotated[
    str,
    matching(r"\S+ +\S+ +[ -~]+", "is not a host with its key", "paste what `ssh-keyscan` prints."),
]


class Flux(ChartAddon):
    """Syncs a Git repository, at once when its webhook calls `flux-hook.`.

    A private one takes the secret `fluxToken` over HTTPS, or `fluxSshKey` over SSH.
    """

    repository: Annotated[str, from_text(_repository)] = Field(
        examples=["https://github.com/example/fleet"]
    )
    """The repository."""
    branch: Word = "main"
    """The branch."""
    path: Text = "."
    """The folder to apply."""
    username: Word = "git"
    """The user name that goes with `fluxToken`."""
    known_hosts: Annotated[Many[HostKey], BeforeValidator(_lines)] = ()
    """For SSH: the lines that `ssh-keyscan HOST` prints."""
    receiver: Literal["github", "gitlab", "bitbucket", "generic"] | None = None
    """Who calls the webhook. The default follows from the repository's host."""

    @property
    def over_ssh(self) -> bool:
        return self.repository.startswith("ssh:")

    @property
    def receiver_type(self) -> str:
        hosts = {"github.com": "github", "gitlab.com": "gitlab"}
        return self.receiver or hosts.get(urlsplit(self.repository).hostname or "", "generic")

    def needs(self, stack: "StackSettings") -> Needs:
        login = Secret("fluxToken", "a token that reads the repository", required=False)
        if self.over_ssh:
            login = Secret(
                "fluxSshKey",
                "a private SSH key that reads the repository",
                pattern=r"(?s)\s*-----BEGIN .*PRIVATE KEY-----.*",
                example="-----BEGIN OPENSSH PRIVATE KEY-----\n{}",
            )
        return Needs(
            after=("metadataShield",),
            namespaces={NAMESPACE: "restricted"},
            secrets=(login, Secret("fluxReceiverToken", "the webhook's token", required=False)),
            endpoints=(HOOK,),
        )

    def problems(self, stack: "StackSettings") -> Iterator[Problem]:
        if self.over_ssh and not self.known_hosts:
            fix = f"list the lines that `ssh-keyscan {urlsplit(self.repository).hostname}` prints."
            yield Problem("addons.flux.knownHosts", NO_VALUE, "is missing, and SSH needs it", fix)
