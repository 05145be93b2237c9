"""`${secret:NAME}` in a patch, in values or in a manifest."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from talos_stack.common.documents import leaves
from talos_stack.references import Pending, Reference, references_in
from talos_stack.settings.base import Secret
from talos_stack.settings.problems import Invalid
from talos_stack.settings.values_files import merged_layers

SECRET_NAME = r"(?!(cluster|site|pools|dns|addons|releases|manifests)$)[A-Za-z][\w-]{0,63}"
_USE = re.compile(r"(\$?\$\{secret:[^}]*\}?)")
# Talos checks the format of some fields. This maps their names to a placeholder and to a value for
# rehearsals.
_FORMS = {
    r"(private|public|preshared)Key|key|crt|cert|ca": ("{:0<42.42}A=", "{:.42}A="),
    r"ip|gateway|nameservers|address": ("198.18.0.1", "198.19.251.253"),
    r"addresses|subnet|except|network|destination|allowedIPs": ("198.18.0.0/24", "198.19.251.0/24"),
    r"endpoints?|url|apiUrl|extraManifests": ("https://{:.40}.invalid", "https://{:.40}.invalid"),
    r"hardwareAddr|permanentAddr": ("00:00:5e:00:53:ff", "00:00:5e:00:53:fe"),
}


def with_secrets(text: str, field: str) -> str:
    """Turns each `${secret:NAME}` into a reference. `$${secret:` is a literal `${secret:`."""
    if "${secret:" not in text:
        return text
    parts: list[str | Reference] = []
    for index, part in enumerate(_USE.split(text)):
        if index % 2 == 0 or part.startswith("$$"):
            parts.append(part[index % 2 :])
            continue
        name = part.removeprefix("${secret:").strip(" }").removeprefix("talos-stack:")
        if not part.endswith("}") or not re.fullmatch(SECRET_NAME, name, re.ASCII):
            fix = "write ${secret:NAME}, with the key that you set by `pulumi config set --secret`."
            raise Invalid(f"has a ${{secret:...}} in `{field}` that names no secret", fix)
        parts.append(Reference("secret", name, _placeholder(name, field if part == text else "")))
    return Pending(*parts)


def with_secrets_in(value: Any, field: str = "") -> Any:
    if isinstance(value, dict):
        if any("${secret:" in str(key) for key in value):
            raise Invalid("has a secret in a key", "use secrets only in values.")
        return {key: with_secrets_in(inner, str(key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_secrets_in(item, field) for item in value]
    return with_secrets(value, field) if type(value) is str else value


def _placeholder(name: str, field: str) -> str:
    for fields, (form, _) in _FORMS.items():
        if re.fullmatch(fields, field):
            return form.format("placeholder" + re.sub(r"[\W_]", "", name))
    return f"placeholder-{name}"


def secrets_in(documents: Any, where: str = "a patch") -> Iterator[Secret]:
    for path, value in leaves(documents):
        for reference in references_in(value):
            field = next(step for step in reversed(path) if isinstance(step, str))
            stands_alone = value == str(reference)
            forms = (form for fields, (_, form) in _FORMS.items() if re.fullmatch(fields, field))
            example = next(forms, "{:.40}") if stands_alone else "{:.40}"
            yield Secret(reference.name, f"the value of `{field}` in {where}", example=example)


Values = Annotated[
    dict[str, Any],
    AfterValidator(with_secrets_in),
    BeforeValidator(merged_layers),
    WithJsonSchema({"type": ["object", "string", "array"]}),
]
