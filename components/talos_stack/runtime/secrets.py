"""Secrets: those that the user sets, and those that are generated once."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256, shake_256

import pulumi
import pulumi_random as random

Secrets = Mapping[str, pulumi.Output[str]]
"""The secrets that the user has set, by the keys that the settings ask for."""


class StackSecrets(dict[str, pulumi.Output[str]]):
    """Secrets that also remember their text, where they were given as text."""

    def __init__(self, given: Mapping[str, pulumi.Input[str]]) -> None:
        super().__init__({key: pulumi.Output.secret(secret) for key, secret in given.items()})
        self.texts = {key: secret for key, secret in given.items() if isinstance(secret, str)}
        """For the plan, which is made before any Output has resolved."""


@dataclass(frozen=True)
class Generated:
    """A secret that is made once and then kept, unless the user gives their own."""

    override: pulumi.Input[str] | None = None
    length: int = 48
    """Letters and digits, or bytes when `base64` is set."""
    base64: bool = False

    def make(self, name: str, opts: pulumi.ResourceOptions) -> pulumi.Output[str]:
        # Made even when overridden, so that dropping the override brings the old value back.
        # Never RandomBytes, whose ID is the secret, and so stands in the state in clear text.
        length = 64 if self.base64 else self.length
        value = random.RandomPassword(name, length=length, special=False, opts=opts).result
        if self.base64:
            value = value.apply(
                lambda seed: b64encode(shake_256(seed.encode()).digest(self.length)).decode()
            )
        return pulumi.Output.secret(value if self.override is None else self.override)


def checksum(values: object) -> pulumi.Output[str]:
    """For a pod's annotation, by which a changed secret rolls the pods that read it."""
    text = pulumi.Output.json_dumps(values, sort_keys=True)
    return text.apply(lambda resolved: sha256(resolved.encode()).hexdigest())
