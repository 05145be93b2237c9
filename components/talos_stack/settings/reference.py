"""The settings reference and the JSON Schema, both made from the models."""

import inspect
import json
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic.json_schema import models_json_schema

from talos_stack.common.documents import Document, mappings_in
from talos_stack.settings.base import Settings
from talos_stack.settings.cluster_settings import ClusterSettings
from talos_stack.settings.dns import DnsSettings
from talos_stack.settings.explain import bare
from talos_stack.settings.pools import NodeEntry, Pool
from talos_stack.settings.reading import addons_model
from talos_stack.settings.registry import DNS_PROVIDERS, ENTRIES, SITES
from talos_stack.settings.stack import full_key

_INTRO = """\
# Settings

Made from the models by `make docs`. Each section is a key `talos-stack:SECTION` under `config:` in
`Pulumi.STACK.yaml`. A list of one item needs no brackets. A stack has at most 1,000 nodes, and its
file at most 1 MB. [Add-ons](add-ons.md#secrets) lists the secrets.
"""


def markdown() -> str:
    seen: dict[type[Settings], str] = {}
    parts = [_INTRO, *_tables("cluster", ClusterSettings, seen), *_tables("pools.NAME", Pool, seen)]
    for name, site in SITES.items():
        parts += _tables(f"site ({name})", site, seen)
        parts += _tables(f"pools.NAME ({name})", site.pool_model, seen)
    parts += _tables("dns", DnsSettings, seen)
    for name, provider in DNS_PROVIDERS.items():
        parts += _tables(f"dns ({name})", provider, seen)
    parts += _tables("addons", addons_model(), seen)
    for section, entry in ENTRIES.items():
        parts += _tables(f"{section}.NAME", resolve_name(entry), seen)
    return "\n".join(parts)


def _tables(title: str, model: type[Settings], seen: dict[type[Settings], str]) -> Iterator[str]:
    """A model's table without the rows that its base has, then the tables of its nested models."""
    seen[model] = title
    base = next(
        (parent for parent in model.__mro__[1:] if parent in (Pool, NodeEntry, DnsSettings)),
        Settings,
    )
    rows: list[str] = []
    below: list[str] = []
    for key, name in model.fields_by_key().items():
        field, inherited = model.model_fields[name], base.model_fields.get(name)
        inner = _model_in(field.annotation)
        if name == "provider" or (inherited and inner is _model_in(inherited.annotation)):
            continue
        meaning = model.meanings().get(name, "")
        if get_origin(choices := bare(field.annotation)) is Literal:
            meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(choices))}."
        if inner and inner in seen:
            meaning += f" As `{seen[inner]}`."
        elif inner:
            below += _tables(f"{title.partition(' ')[0]}.{key}", inner, seen)
        if meaning:
            rows.append(f"| `{key}` | {_default(field)} | {meaning.strip()} |\n")
    about = f"\n{inspect.cleandoc(model.__doc__)}\n" if model.__doc__ else ""
    table = "\n| Key | Default | Meaning |\n|---|---|---|\n" + "".join(rows) if rows else ""
    yield f"{'###' if '.' in title.replace('.NAME', '') else '##'} {title}\n{about}{table}"
    yield from below


def _model_in(annotation: Any) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, ()):
        return ""
    text = json.dumps(field.default, default=str)
    return "`" + (text[1:-1] if text.startswith('"') else text) + "`"


def json_schema() -> Document:
    entries = {section: resolve_name(entry) for section, entry in ENTRIES.items()}
    pools = [site.pool_model for site in SITES.values()]
    models: list[type[Settings]] = [
        ClusterSettings,
        addons_model(),
        *entries.values(),
        *SITES.values(),
        *pools,
        *DNS_PROVIDERS.values(),
    ]
    refs, shared = models_json_schema([(model, "validation") for model in models])

    def one_of(*choices: type[Settings]) -> Document:
        return {"anyOf": [refs[model, "validation"] for model in choices]}

    def by_name(schema: Document) -> Document:
        return {"type": "object", "additionalProperties": schema}

    _allow_short_forms(shared["$defs"])
    sections = {
        "cluster": one_of(ClusterSettings),
        "site": one_of(*SITES.values()),
        "pools": by_name(one_of(*pools)),
        "dns": one_of(*DNS_PROVIDERS.values()),
        "addons": one_of(addons_model()),
        **{section: by_name(one_of(entry)) for section, entry in entries.items()},
    }
    config = {
        "type": "object",
        "properties": {full_key(key): schema for key, schema in sections.items()},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A talos-stack stack file",
        "type": "object",
        "properties": {"config": config},
        **shared,
    }


def _allow_short_forms(definitions: Document) -> None:
    """An editor should flag a wrong key, and never a form that `check` accepts."""
    for schema in list(mappings_in(definitions)):
        if isinstance(schema.get("title"), str):
            del schema["title"]
        if schema.get("type") == "array":
            del schema["type"]
        elif "$ref" not in schema and schema.get("additionalProperties") is False:
            schema["type"] = ["object", "string", "boolean", "null"]
