"""Sections that stacks share: in `Pulumi.yaml`, or in an ESC environment."""

import json
import os

import pytest
import yaml

from support.labs import DrivenLab, cli
from support.stacks import edited, lean, namespaced, project, single_node

ADDONS = {"certManager": {"email": "ops@example.com"}, "metricsServer": {}}


def share(folder, **sections):
    file = folder / "Pulumi.yaml"
    shared = namespaced({name: {"value": section} for name, section in sections.items()})
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"config": shared}))


def without(sections, *names):
    return {name: section for name, section in sections.items() if name not in names}


def test_a_stacks_own_section_replaces_the_projects(tmp_path):
    share(project(tmp_path, without(single_node(), "addons")), addons=ADDONS)
    assert "metricsServer" in cli("check", "-s", "test", cwd=tmp_path).stdout
    share(project(tmp_path, single_node()), addons=ADDONS)
    done = cli("check", "-s", "test", cwd=tmp_path)
    assert (done.returncode, "metricsServer" in done.stdout) == (0, False)


def test_a_mistake_in_a_shared_section_is_told(tmp_path):
    share(project(tmp_path, without(single_node(), "addons")), addons={"metricServer": {}})
    assert "did you mean `metricsServer`?" in cli("check", "-s", "test", cwd=tmp_path).stdout


def test_an_environment_is_read_through_pulumi(tmp_path):
    """No ESC can be reached, so a script answers as `pulumi config --json` does."""
    sections = single_node()
    folder = project(tmp_path / "project", without(sections, "cluster", "addons"))
    with (folder / "Pulumi.test.yaml").open("a") as file:
        file.write("environment: [team/shared]\n")
    merged = namespaced(sections | {"addons": ADDONS})
    listed = {
        key: {"value": json.dumps(value), "objectValue": value} for key, value in merged.items()
    }
    (tmp_path / "answer").write_text(
        json.dumps(listed | {"talos-stack:tsigSecret": {"secret": True}})
    )
    (tmp_path / "pulumi").write_text(f"#!/bin/sh\nexec cat {tmp_path}/answer\n")
    (tmp_path / "pulumi").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = cli("check", "-s", "test", cwd=folder, env=env)
    assert (done.returncode, "metricsServer" in done.stdout) == (0, True), done.stdout + done.stderr
    (tmp_path / "answer").unlink()
    done = cli("check", "-s", "test", cwd=folder, env=env)
    assert "names an environment, which only Pulumi can read" in done.stderr


@pytest.mark.long
def test_the_program_and_the_commands_read_the_same(tmp_path):
    sections = edited(lean(None, 1, 0), {"dns": {"domain": "a.example", "provider": "manual"}})
    with DrivenLab(tmp_path, sections) as lab:
        dns = lab.setting("dns") | {"nodeRecords": False}
        file = yaml.safe_load(lab.project.file.read_text())
        file["config"] = without(file["config"], "talos-stack:dns", "talos-stack:pools")
        share(lab.project.folder, dns=dns, pools=sections["pools"])
        lab.project.file.write_text(yaml.safe_dump(file))
        lab.up()
        assert list(lab.outputs()["dnsRecords"]) == ["k8s.a.example"]
        code, status = lab.told("status")
        assert code == 0, status
        assert lab.problems() == []
        # The real `pulumi config` gives what the script above does.
        listed = json.loads(lab.pulumi("config", "--json", "--open"))
        assert listed["talos-stack:dns"]["objectValue"] == dns
