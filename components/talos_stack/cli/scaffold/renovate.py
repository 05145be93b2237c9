"""Renovate's rules for stack files. They query the parsed YAML, so no order of keys matters."""

import json
from collections.abc import Iterator

from talos_stack.addons.base import Addon, ChartAddon
from talos_stack.common.documents import Document
from talos_stack.settings.pins import Chart, Manifest, Pin
from talos_stack.settings.registry import ADDONS, SITES
from talos_stack.settings.stack import NAMESPACE

_TALOS, _KUBERNETES = "siderolabs/talos", "siderolabs/kubelet"
_RELEASES = """.*[version and chart].(
    $contains(chart, "oci://")
    ? {"depName": $substringAfter(chart, "oci://"), "datasource": "docker", "currentValue": version}
    : repository ? {"depName": chart, "datasource": "helm", "registryUrl": repository,
    "currentValue": version})"""


def rules() -> Document:
    return {
        "$schema": "https://docs.renovatebot.com/renovate-schema.json",
        "extends": ["config:recommended", "helpers:pinGitHubActionDigests"],
        "customManagers": [stack_files()],
        "packageRules": [
            {
                "description": "The stack refuses to skip a minor version",
                "matchDepNames": [_TALOS, _KUBERNETES, *_stepwise_charts()],
                "separateMinorPatch": True,
                "separateMultipleMinor": True,
            }
        ],
    }


def stack_files() -> Document:
    talos = {"depName": _TALOS, "datasource": "github-releases"}
    queries = [
        _query("cluster", "talosVersion", talos),
        _query("pools", "*.talosVersion", talos),
        _query("cluster", "kubernetesVersion", talos | {"depName": _KUBERNETES}),
        _section("releases") + " ".join(_RELEASES.split()),
    ]
    queries += (
        _query(section, f"{key}.{setting}", _source(pin))
        for section, key, addon in _addons()
        for setting, pin in _pins_of(addon)
    )
    return {
        "description": "The versions in stack files",
        "customType": "jsonata",
        "fileFormat": "yaml",
        "managerFilePatterns": [r"/(^|/)Pulumi(\.[^/]+)?\.ya?ml$/"],
        "matchStrings": list(dict.fromkeys(queries)),
    }


def _section(name: str) -> str:
    """`Pulumi.yaml` holds a section under `value` or `default`."""
    own = f"$append(config.`{NAMESPACE}:{name}`, config.{name})"
    return f"{own}.$append($, $append(value, default))"


def _query(section: str, path: str, source: Document) -> str:
    return f'{_section(section)}.{path}.{json.dumps(source)[:-1]}, "currentValue": $string($)}}'


def _addons() -> Iterator[tuple[str, str, type]]:
    yield from (("addons", key, addon) for key, addon in ADDONS.items())
    for site in SITES.values():
        for name, field in site.model_fields.items():
            if isinstance(field.annotation, type):
                yield "site", field.alias or name, field.annotation


def _pins_of(addon: type) -> tuple[tuple[str, Pin], ...]:
    if issubclass(addon, ChartAddon):
        return (("version", addon.chart),)
    return addon.pins if issubclass(addon, Addon) else ()


def _source(pin: Pin) -> Document:
    if isinstance(pin, Chart) and pin.repository:
        return {"depName": pin.name, "datasource": "helm", "registryUrl": pin.repository}
    datasource = "github-releases" if isinstance(pin, Manifest) else "docker"
    return {"depName": pin.name.removeprefix("oci://"), "datasource": datasource}


def _stepwise_charts() -> Iterator[str]:
    for addon in ADDONS.values():
        if issubclass(addon, ChartAddon) and addon.upgrade_rule:
            yield _source(addon.chart)["depName"]
