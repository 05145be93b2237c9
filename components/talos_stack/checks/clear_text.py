"""Finds secrets that a patch holds in clear text."""

import re
from collections.abc import Iterator

from talos_stack.common.documents import Step, leaves
from talos_stack.references import references_in
from talos_stack.render.nodes import NodeRendering
from talos_stack.settings.problems import Problem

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
        for path, value in leaves(patch.document):
            if isinstance(value, str) and value not in _SWITCHES and looks_secret(path, value):
                what = "holds a secret in clear text"
                yield Problem(patch.where(path), patch.field(path), what, fix, warning=True)


def looks_secret(path: tuple[Step, ...], text: str) -> bool:
    is_key = path[-1] == "key" and ("clientIdentity" in path or "serviceAccount" in path)
    if (is_key or _FIELD.fullmatch(str(path[-1]))) and not any(references_in(text)):
        return True
    return bool(_IN_TEXT.search(re.sub(r"""["']?\$\{secret:[^}]*\}""", "$", text)))
