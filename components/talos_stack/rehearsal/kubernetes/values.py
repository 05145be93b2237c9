"""Finding Helm values that a chart would silently ignore. A schema rarely refuses them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from talos_stack.common.documents import Document, load_all, merge
from talos_stack.settings.problems import nearest

# Mappings whose keys are the user's or Kubernetes's, even where the chart has defaults in them.
_OPEN = re.compile(
    r"(?i).*(annotations|labels|selector|resources|securityContext|affinity|env|strategy|\.ini)"
    r"|authentik|cephClusterSpec|meshConfig|configs?|extraArgs"
)
_ISTIO_DEFAULTS = "_internal_defaults_do_not_set"


def unknown_keys(values: Document, chart: Path) -> list[str]:
    """Each key that the chart knows nothing of, with the one probably meant."""
    schema_file = chart / "values.schema.json"
    schema = json.loads(schema_file.read_text()) if schema_file.is_file() else {}
    return list(_walk(values, _defaults(chart), schema, _mentioned(chart), ""))


def _defaults(chart: Path) -> Document:
    own = next(iter(load_all((chart / "values.yaml").read_text())), {})
    subcharts = [*chart.glob("charts/*/values.yaml"), *chart.glob("subcharts/*/values.yaml")]
    below = {file.parent.name: _defaults(file.parent) for file in subcharts}
    examples = (
        example for file in chart.glob("values-*.yaml") for example in load_all(file.read_text())
    )
    return merge(below, *examples, own.get(_ISTIO_DEFAULTS, own))


def _mentioned(chart: Path) -> set[str]:
    """Keys that have no default, but are commented out in the values or read by a template."""
    words = set()
    for file in chart.rglob("values.yaml"):
        words.update(re.findall(r"^[ #]*# *([\w.-]+):", file.read_text(), re.MULTILINE))
    for file in chart.glob("**/templates/**/*"):
        for path in re.findall(r"\.Values((?:\.\w+)+)", file.read_text()) if file.is_file() else ():
            words.add(path.removeprefix("."))
    return words


def _walk(values: Any, defaults: Any, schema: Any, mentioned: set[str], at: str) -> Iterator[str]:
    if not (isinstance(values, dict) and isinstance(defaults, dict) and defaults):
        return
    described = schema.get("properties", {})
    for key, value in values.items():
        path = f"{at}{key}"
        if key in defaults:
            if not _OPEN.fullmatch(key):
                yield from _walk(
                    value, defaults[key], described.get(key, {}), mentioned, f"{path}."
                )
        elif key not in described and not {key, path} & mentioned and path != "global":
            meant = nearest(key, defaults)
            yield f"{path} (did you mean {meant}?)" if meant else path
