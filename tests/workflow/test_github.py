"""The workflows, and Renovate's patterns."""

import json
import os
import re
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from support.labs import cli
from support.programs import program
from support.stacks import ROOT
from talos_stack.cli import scaffold
from talos_stack.rehearsal import tools
from talos_stack.settings.pins import Pin

WORKFLOWS = {file.stem: file for file in (ROOT / ".github/workflows").iterdir()}
RENOVATE = json.loads((ROOT / "renovate.json").read_text())


def test_the_workflows_are_clean():
    done = subprocess.run(
        [program("actionlint"), *WORKFLOWS.values()], cwd=ROOT, capture_output=True
    )
    assert (done.returncode, done.stdout) == (0, b"")


def test_every_action_is_pinned_to_a_commit():
    texts = "".join(file.read_text() for file in (ROOT / ".github").rglob("*.yml"))
    foreign = [
        action for action in re.findall(r"uses: (\S+)", texts) if not action.startswith("./")
    ]
    assert foreign
    assert [action for action in foreign if not re.search(r"@[0-9a-f]{40}$", action)] == []


def written_to_github(folder):
    files = filter(Path.is_file, (folder / ".github").rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def test_init_writes_our_own_workflows_with_all_that_they_call(tmp_path):
    done = cli("init", "prod", "--site", "hetzner", cwd=tmp_path)
    assert done.stdout.startswith("Wrote Pulumi.prod.yaml, .github, renovate.json, ")
    written = written_to_github(tmp_path)
    assert written == {file: (ROOT / file).read_text() for file in written}, "run `make docs`"
    called = set(re.findall(r"(?:uses: \./|sh )(\.\S+)", "".join(written.values())))
    present = {file.removesuffix("/action.yml") for file in written}
    assert present == {".github/workflows/pull-request.yml", ".github/workflows/main.yml", *called}
    # actionlint follows a local workflow or action only inside a repository.
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    linted = subprocess.run([program("actionlint")], cwd=tmp_path, capture_output=True)
    assert (linted.returncode, linted.stdout) == (0, b"")


@pytest.mark.parametrize("own", ["Pulumi.yaml", ".github/actions/setup/action.yml"])
def test_init_adds_no_workflow_to_an_older_project_or_among_files_of_the_same_name(tmp_path, own):
    (tmp_path / own).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / own).write_text("name: talos-stack\n")
    before = written_to_github(tmp_path)
    assert cli("init", "prod", "--site", "hetzner", cwd=tmp_path).returncode == 0
    assert written_to_github(tmp_path) == before


def test_renovate_also_updates_the_workflow_that_init_writes():
    (pattern,) = RENOVATE["github-actions"]["managerFilePatterns"]
    copies = (f"components/talos_stack/cli/scaffold/github/{file}" for file in scaffold.WORKFLOW)
    missed = [Path(file).name for file in copies if not re.search(pattern[1:-1], file)]
    assert missed == ["comment"]


@pytest.mark.parametrize("name", ["pull-request", "test"])
def test_a_fork_gets_no_secret_and_no_write_access(name):
    workflow = yaml.safe_load(WORKFLOWS[name].read_text())
    assert workflow["permissions"] == {}
    for job in workflow["jobs"].values():
        if "head.repo.full_name == github.repository" not in job.get("if", ""):
            assert "secrets" not in json.dumps(job)
            assert job["permissions"] == {"contents": "read"}


@pytest.mark.parametrize(
    ("found", "call"),
    [("", "POST repos/a/b/issues/7/comments"), ("42", "PATCH repos/a/b/issues/comments/42")],
)
def test_a_stacks_comment_is_updated_in_place(tmp_path, found, call):
    (tmp_path / "gh").write_text(
        f'#!/bin/sh\n[ "$2" = --paginate ] && echo {found} && exit\necho "$4 $5"; cat\n'
    )
    (tmp_path / "gh").chmod(0o755)
    (tmp_path / "summary.md").write_text("$(text)\n")
    environment = {
        "PATH": f"{tmp_path}:{os.defpath}",
        "GITHUB_REPOSITORY": "a/b",
        "PULL_REQUEST": "7",
    }
    command = [ROOT / ".github/scripts/comment", "prod", tmp_path / "summary.md"]
    sent = subprocess.check_output(command, env=environment, text=True)
    assert sent == f"{call}\n<!-- talos-stack prod -->\n$(text)\n"


def found_by_renovate(path):
    text, found = (ROOT / path).read_text(), []
    for manager in RENOVATE["customManagers"][:-1]:
        if any(re.search(pattern[1:-1], path) for pattern in manager["managerFilePatterns"]):
            for match in re.finditer(manager["matchStrings"][0].replace("(?<", "(?P<"), text):
                name = match.groupdict().get("depName") or manager["depNameTemplate"]
                found.append((name, match["currentValue"]))
    return sorted(found)


def with_pins():
    package = ROOT / "components/talos_stack"
    files = (*package.glob("addons/**/*.py"), *package.glob("sites/**/*.py"))
    return [file.relative_to(ROOT).as_posix() for file in files]


def pins_in(file):
    values = vars(import_module(file.removeprefix("components/")[:-3].replace("/", "."))).values()
    charts = [getattr(value, "chart", None) for value in values if isinstance(value, type)]
    return {value for value in (*values, *charts) if isinstance(value, Pin)}


def test_renovate_finds_every_pin():
    found = [pin for file in with_pins() for pin in found_by_renovate(file)]
    pins = {pin for file in with_pins() for pin in pins_in(file)}
    assert len(pins) > 25
    assert sorted(found) == sorted((pin.name.removeprefix("oci://"), pin.version) for pin in pins)
    packages = sorted(tuple(package.split("=")) for package in tools.PACKAGES)
    assert found_by_renovate("components/talos_stack/rehearsal/tools.py") == packages


def test_no_add_on_names_a_version_outside_a_pin():
    for file in with_pins():
        versions = re.findall(
            r'[":](v?\d+\.\d+\.\d+)"',
            re.sub(r"(examples|broken)=.*", "", (ROOT / file).read_text()),
        )
        assert set(versions) <= {pin.version for pin in pins_in(file)}, file


def test_the_stack_of_the_real_talos_workflow_passes_check(tmp_path):
    for file in ("Pulumi.yaml", ".github/real-talos/Pulumi.real.yaml"):
        shutil.copy(ROOT / file, tmp_path)
    done = cli("check", "-s", "real", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
