"""Secrets that stand in a patch in clear text."""

import re
from collections.abc import Iterator
from typing import Any

from talos_stack.references import references_in
from talos_stack.settings.patches import Step
from talos_stack.settings.problems import Problem
from talos_stack.talos.rendering import NodeRendering

_WORDS = (
    r"passw(or)?d|passphrase|secret|token|credentials?|(auth|api|private|preshared|setup)[_-]?key"
)
_FIELD = re.compile(rf"(?i)(.*({_WORDS})|auth|psk)")
_IN_TEXT = re.compile(
    rf"(?im)^[\w.-]*({_WORDS}|_key) *[=:] *[^\s/$]|://[^\s/:@]+:[^\s/@$]+@|PRIVATE KEY-----"
    r"|[?&]jointoken=[^$]"
)
_SWITCHES = ("", "true", "false")


def secrets_in_clear_text(rendered: NodeRendering) -> Iterator[Problem]:
    fix = (
        "write ${secret:NAME} in its place, run `pulumi config set --secret talos-stack:NAME`, "
        "and replace the secret if it was committed."
    )
    for patch in rendered.given:
        for path in _suspects(patch.document, ()):
            yield Problem(
                patch.where(path), patch.field(path), "holds a secret in clear text", fix, True
            )


def _suspects(value: Any, path: tuple[Step, ...]) -> Iterator[tuple[Step, ...]]:
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _suspects(inner, (*path, step))
    elif isinstance(value, str) and value not in _SWITCHES:
        is_key = path[-1] == "key" and ("clientIdentity" in path or "serviceAccount" in path)
        is_named = is_key or _FIELD.fullmatch(str(path[-1]))
        if (is_named and not any(references_in(value))) or _IN_TEXT.search(_without_secrets(value)):
            yield path


def _without_secrets(text: str) -> str:
    return re.sub(r"""["']?\$\{secret:[^}]*\}""", "$", text)
