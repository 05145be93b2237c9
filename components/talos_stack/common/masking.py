"""Every rule by which secrets are kept out of messages, reports and previews."""

import json
import re
from collections.abc import Collection

MASK = "[secret]"

_SECRET_NAME = re.compile(
    r"(?i)(?<!Taints\[\]\.)(secret|tok|passw|passphrase|key|credential)\w*$|\.secretValues\."
)
_SECRET_PARENT = re.compile(r"(?i)token|secret|passw|passphrase|auth|content|env")
# The `user:password` of an address, with or without a scheme. An image's digest follows an @ too.
_LOGIN = re.compile(r"(\w+://|(?=[^\s:@/\[]+:))\S*@(?!sha256:)")
# A join token, and a key or another long token in Base64.
_TOKEN = re.compile(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?=[\w+/]*[A-Z])[A-Za-z0-9+/]{40,}=*")


def masked(text: str, secrets: Collection[str] = ()) -> str:
    """The text without these secrets and without the login of any address."""
    forms = {form for secret in secrets for form in _forms(secret)}
    for form in sorted(filter(None, forms), key=len, reverse=True):
        text = text.replace(form, MASK)
    return _LOGIN.sub(rf"\1{MASK}@", text)


def masked_log(text: str, secrets: Collection[str] = ()) -> str:
    """Also masks anything that looks like a key, since a node's log may hold unknown ones."""
    return _TOKEN.sub(MASK, masked(text, secrets))


def masked_refusal(text: str, secrets: Collection[str]) -> str:
    """Also masks quoted values, since Talos may quote just the start of a secret."""

    def unless_secret(quoted: re.Match[str]) -> str:
        words = re.findall(r"\w{4,}", re.sub(r"\\.", " ", quoted[0]))
        is_part = any(word in secret for word in words for secret in secrets)
        return MASK if is_part else quoted[0]

    if not secrets:
        return text
    text = re.sub(r"`[^`]*`", "a value", masked(text, secrets))
    return re.sub(r'"(?:[^"\\]|\\.)*"', unless_secret, text)


def is_secret_name(path: str) -> bool:
    """Whether the last step of a dotted path says that its value is a secret."""
    return bool(_SECRET_NAME.search(path))


def may_hold_secret(path: str, text: str) -> bool:
    """Whether a Talos field may hold a secret, as any below `env`, `auth` or `content` may."""
    return is_secret_name(path) or bool(_SECRET_PARENT.search(path)) or masked(text) != text


def _forms(secret: str) -> list[str]:
    """A secret may appear unchanged, quoted with escapes, or as only one of its lines."""
    # A line such as `}` tells nothing, and masking it would garble the rest.
    lines = (line.strip() for line in secret.splitlines() if any(map(str.isalnum, line)))
    return [secret.strip(), json.dumps(secret, ensure_ascii=False)[1:-1].strip(), *lines]
