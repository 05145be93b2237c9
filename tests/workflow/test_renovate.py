"""Renovate's rules for stack files, tried with its own extraction where it is installed."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from support.labs import cli
from support.stacks import PODINFO, ROOT, hetzner, namespaced
from talos_stack.cli.scaffold.renovate import stack_files
from talos_stack.settings.registry import ADDONS

VERSIONED = {
    key: {
        field.alias or name: f"7.{number}.{len(name)}"
        for name, field in addon.model_fields.items()
        if name.endswith("version")
    }
    for number, (key, addon) in enumerate(ADDONS.items())
}
WEB = {"chart": "web", "repository": "https://charts.example.com", "version": "1.2.3"}


def test_every_setting_of_a_version_has_a_rule():
    queries = " ".join(stack_files()["matchStrings"])
    paths = [f".{key}.{setting}." for key, settings in VERSIONED.items() for setting in settings]
    assert len(paths) > 20
    assert [path for path in paths if path not in queries] == []


def test_this_repository_has_todays_rules_and_init_leaves_a_users_own(tmp_path):
    ours = json.loads((ROOT / "renovate.json").read_text())
    assert ours["customManagers"][-1] == stack_files(), "run `make docs`"
    (tmp_path / "renovate.json5").write_text("{}")
    assert cli("init", "prod", "--site", "hetzner", cwd=tmp_path).returncode == 0
    assert not (tmp_path / "renovate.json").exists()


def extracted(folder):
    environment = {"LOG_LEVEL": "info", "LOG_FORMAT": "json", "RENOVATE_BASE_DIR": f"{folder}.tmp"}
    command = ["renovate", "--platform=local", "--dry-run=extract"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    records = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    found = [record["packageFiles"] for record in records if "packageFiles" in record]
    assert found, done.stdout + done.stderr
    return {
        file["packageFile"]: sorted(
            (each["currentValue"], each["depName"]) for each in file["deps"]
        )
        for file in found[0]["jsonata"]
    }


@pytest.mark.skipif(not shutil.which("renovate"), reason="needs renovate on PATH")
def test_renovate_finds_every_version_in_any_order_of_keys(tmp_path):
    assert cli("init", "prod", "--site", "hetzner", cwd=tmp_path).returncode == 0
    sections = hetzner(
        {
            "addons": VERSIONED,
            "site.csi.version": "2.0.1",
            "pools.workers.talosVersion": "v1.14.1",
            "releases": {
                "podinfo": PODINFO | {"namespace": "apps", "values": {"version": "0.0.1"}},
                "web": WEB,
                "local": {"chart": "./charts/local"},
            },
        }
    )
    # `pulumi config set` sorts the keys.
    for name, is_sorted in {"typed": False, "sorted": True}.items():
        text = yaml.safe_dump({"config": namespaced(sections)}, sort_keys=is_sorted)
        (tmp_path / f"Pulumi.{name}.yaml").write_text(text)
    with (tmp_path / "Pulumi.yaml").open("a") as project:
        project.write(yaml.safe_dump({"config": namespaced({"releases": {"value": {"web": WEB}}})}))

    found = extracted(tmp_path)
    assert found["Pulumi.sorted.yaml"] == found["Pulumi.typed.yaml"]
    versions = [version for settings in VERSIONED.values() for version in settings.values()]
    versions += "2.0.1", "v1.14.1", "v1.13.9", "v1.35.4", "6.9.2", "1.2.3"
    assert [version for version, _ in found["Pulumi.typed.yaml"]] == sorted(versions)
    assert ("6.9.2", "ghcr.io/stefanprodan/charts/podinfo") in found["Pulumi.typed.yaml"]
    assert (VERSIONED["cilium"]["version"], "cilium") in found["Pulumi.typed.yaml"]
    assert found["Pulumi.yaml"] == [("1.2.3", "web")]
