"""Replaces each secret in a configuration or in a chart's values by a mark."""

import re
from typing import Any

from talos_stack.checks.clear_text import looks_secret
from talos_stack.cli.stack_writing import marks
from talos_stack.common.documents import Step, is_on

# A missed secret would land in git, so these take more than `check` warns of.
_FIELD = re.compile(r"(?i)(.*(pass|pwd|key|token|secret|secrets|dsn|authorization))")
_NAMES_A_SECRET = re.compile(
    r"(?i).*(public|topology|label|secret(ref|name)|(existing|tls|pull)\w*(secret|key))\w*"
)
_LISTS_OF_KEYS = re.compile(r"(?i).*(taints|tolerations|expressions|ref|items|selector)")
_PUBLIC = ("ca", "crt", "cert", "certificates", "publicKey", "image", "name", "kind")
_IN_TEXT = re.compile(
    r"""(?im)(passw(or)?d|passphrase|secret|token|(auth|api|access|private)[_-]?key|psk)s?["']?"""
    r"""[ \t]*[=:][ \t]*[^\s/{\[]|^\s*kind: *["']?Secret\b|"auths"|\bBearer \S|^\s*MONITOR \S"""
)
_RANDOM = re.compile(r"(?=[\w+/-]*[A-Z])(?=[\w+/-]*[a-z])(?=[\w+/-]*\d)[A-Za-z0-9+/]{32,}")
_CERTIFICATE = re.compile(r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----")
_PRIVATE_FILE = re.compile(r"(?i)key|secret|token|pass|cred|auth|\.env")
_OWNER_ONLY = re.compile(r"0o?[46]00|256|384")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w{0,40})=(?=[^=\n]+[^\n]*\Z)")
# What `render` writes for a secret, which keeps its name.
_PLACEHOLDER = re.compile(r"placeholder-([A-Za-z][\w-]*)")


class Hidden:
    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        """Each secret by its name."""

    def hide(self, value: Any, path: tuple[Step, ...] = (), owner: str = "") -> Any:
        """A copy with marks. `owner` starts the secrets' names."""
        if isinstance(value, list):
            return [self.hide(item, (*path, index), owner) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            is_secret = isinstance(value, str) and _is_secret(path, value)
            return self._marked(value, path, owner) if is_secret else value
        owner = owner or (str(value.get("name", "")) if "kind" in value else "")
        return {
            key: self._marked(inner, (*path, key), owner)
            if isinstance(inner, str) and inner and _is_private(key, value)
            else self.hide(inner, (*path, key), owner)
            for key, inner in value.items()
        }

    def _marked(self, text: str, path: tuple[Step, ...], owner: str) -> str:
        if _PLACEHOLDER.search(text):
            return _PLACEHOLDER.sub(lambda found: self._mark(found[1], found[0]), text)
        field = next(step for step in reversed(path) if isinstance(step, str))
        variable = _ASSIGNMENT.match(text) if field in ("environment", "env") else None
        start = variable[0] if variable else ""
        # `pulumi config set` drops the line breaks at a value's end.
        secret = text.removeprefix(start).rstrip("\r\n")
        name = "-".join(filter(None, (owner, variable[1] if variable else field)))
        return start + self._mark(name, secret) + text[len(start) + len(secret) :]

    def _mark(self, wanted: str, secret: str) -> str:
        names = marks.names_like(wanted, "imported")
        return marks.mark(
            next(name for name in names if self.values.setdefault(name, secret) == secret)
        )


def _is_secret(path: tuple[Step, ...], text: str) -> bool:
    names = [step for step in path if isinstance(step, str)]
    if not text.strip() or text.lower() in ("true", "false") or not names:
        return False
    if "placeholder-" in text and _PLACEHOLDER.search(text):
        return True
    if _NAMES_A_SECRET.fullmatch(names[-1]) or (names[-1] in _PUBLIC and "PRIVATE KEY" not in text):
        return False
    is_selector = any(map(_LISTS_OF_KEYS.fullmatch, names[:-1]))
    has_secret_field = bool(_FIELD.fullmatch(names[-1])) and not (is_selector or is_on(text))
    rest = _CERTIFICATE.sub("", text)
    is_random = bool(_RANDOM.search(rest)) and not re.fullmatch(r"(/|https?://)[^\s?@]*", rest)
    return has_secret_field or looks_secret(path, text) or bool(_IN_TEXT.search(rest)) or is_random


def _is_private(key: str, holder: dict[str, Any]) -> bool:
    """Whether its neighbours show a value to be secret: a file's mode, or a variable's name."""
    if key in ("content", "contents"):
        name = str(holder.get("path") or holder.get("mountPath") or holder.get("name"))
        mode = str(holder.get("permissions") or holder.get("mode"))
        return bool(_PRIVATE_FILE.search(name) or _OWNER_ONLY.fullmatch(mode))
    return key == "value" and bool(_FIELD.fullmatch(str(holder.get("name"))))
