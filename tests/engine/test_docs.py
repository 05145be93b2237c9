"""The manual's commands and settings. A block's second word says how it is tested."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import fields, is_dataclass
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

import talos_stack
from support.configurations import findings
from support.labs import TALOS_STACK, DrivenLab, cli
from support.stacks import ROOT, example, homelab, project
from talos_stack.common.documents import merge
from talos_stack.rehearsal.lab import Lab, LabOptions

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_OF_COMPONENTS = ("Chart", "Needs", "TalosImage")


def blocks(page):
    return [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def script(info, *pages):
    return "".join(block.content for page in pages for block in blocks(page) if block.info == info)


def test_every_block_is_tested_somehow():
    kinds = {block.info for page in PAGES for block in blocks(page)}
    commands = {"sh", "sh lab", "sh make", "sh online", "mermaid"}
    commands |= {"sh tutorial", "sh tutorial lab", "sh recovery", "text"}
    assert all(kind.startswith("yaml ") for kind in kinds - commands)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script("sh", page)], ids=lambda page: page.name
)
def test_commands_run_in_an_empty_folder(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(TALOS_STACK).parent}:{os.environ['PATH']}"}
    command = ["bash", "-ec", script("sh", page)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.long
def test_commands_run_in_the_lab(tmp_path):
    pages = (
        ROOT / "docs" / name
        for name in ("team.md", "verify.md", "backups.md", "day-two.md", "rehearsal.md")
    )
    everything = script("sh lab", *pages)
    assert len(everything) == len(script("sh lab", *PAGES))
    with DrivenLab(tmp_path, homelab({"addons": {}}), "homelab") as lab:
        lab.up(None, "--skip-preview")
        done = lab.run("bash", "-exo", "pipefail", "-c", everything)
    assert done.returncode == 0, done.stderr
    assert "### Stack `homelab`: no changes" in done.stdout


@pytest.mark.long
def test_the_page_on_recovery_brings_a_lost_cluster_back(tmp_path):
    page = ROOT / "docs/recovery.md"
    assert script("sh recovery", page) == script("sh recovery", *PAGES)
    shown = yaml.safe_load(script("yaml homelab", page))
    sections = merge(homelab(), {key.partition(":")[2]: value for key, value in shown.items()})
    with DrivenLab(tmp_path, sections, "homelab") as lab:
        done = lab.run("bash", "-exc", script("sh recovery", page), given="homelab\n")
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        assert [event.detail for event in lab.steps.events("bootstrap")] == ["", "from a snapshot"]
        assert lab.problems() == []


@pytest.mark.long
def test_the_tutorial_prints_what_it_shows(tmp_path):
    steps = blocks(ROOT / "docs/tutorial.md")
    assert [page.name for page in PAGES if script("text", page)] == ["tutorial.md"]
    environment = os.environ | {"PATH": f"{Path(TALOS_STACK).parent}:{os.environ['PATH']}"}

    def follow(info, run):
        for commands, shown in (pair for pair in pairwise(steps) if pair[0].info == info):
            done = run("bash", "-ec", commands.content, stderr=subprocess.STDOUT)
            parts = (re.escape(" ".join(part.split())) for part in shown.content.split("..."))
            assert done.returncode == 0, done.stdout
            assert re.search(".*".join(parts), " ".join(done.stdout.split())), done.stdout

    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
    follow("sh tutorial", lambda *command, **more: subprocess.run(command, **options, **more))
    with Lab(tmp_path, "demo", LabOptions(offline=True)) as lab:
        follow("sh tutorial lab", lab.run)


def test_the_page_on_components_has_every_argument():
    text = (ROOT / "docs/components.md").read_text()
    sections = dict(re.findall(r"(?ms)^#+ (\w+)$(.*?)(?=^#|\Z)", text))
    for name in talos_stack.__all__:
        if is_dataclass(kind := getattr(talos_stack, name)) and name not in NOT_OF_COMPONENTS:
            cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", sections[name]))
            assert set(re.findall(r"\w+", cells)) == {field.name for field in fields(kind)}, name


def test_make_knows_its_targets_and_the_tools_land_on_path():
    lines = script("sh make", *PAGES).replace("make ", f"{shutil.which('make')} --dry-run ")
    command = ["bash", "-ec", f"{lines}\ncommand -v pulumi talosctl kubectl"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


@pytest.mark.parametrize("line", re.findall(r"^talos-stack .*", script("sh online", *PAGES), re.M))
def test_a_command_that_needs_the_world_has_its_options(line):
    _, command, *arguments = shlex.split(line, comments=True)
    described = cli(command, "--help").stdout
    assert described
    assert [
        argument for argument in arguments if argument.startswith("-") and argument not in described
    ] == []


@pytest.mark.parametrize(
    "block",
    [block for page in PAGES for block in blocks(page) if block.info.startswith("yaml ")],
    ids=lambda block: block.info,
)
def test_settings_are_valid_on_top_of_their_example(block, tmp_path):
    """Any further words name the manifests that the settings expect."""
    _, stack, *files = block.info.split()
    shown = {key.partition(":")[2]: value for key, value in yaml.safe_load(block.content).items()}
    folder = project(tmp_path, merge(example(stack), shown))
    for number, name in enumerate(files):
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"n{number}"}}
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(yaml.safe_dump(manifest))
    assert findings(folder / "Pulumi.test.yaml") == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def exists(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if target.is_file() else None
        return titles is not None and anchor in [
            "",
            *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles),
        ]

    assert [
        link for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text()) if not exists(link)
    ] == []
