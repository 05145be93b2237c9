"""The manual's commands and settings. A block's second word says how it is tested."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from support.configurations import findings
from support.labs import TALOS_STACK, DrivenLab, cli
from support.stacks import ROOT, example, homelab
from talos_stack.documents import merge

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return [one for one in MarkdownIt().parse(page.read_text()) if one.type == "fence"]


def script(info, *pages):
    return "".join(one.content for page in pages for one in blocks(page) if one.info == info)


def test_every_block_is_tested_somehow():
    kinds = {one.info for page in PAGES for one in blocks(page)}
    commands = {"sh", "sh lab", "sh make", "sh online", "mermaid"}
    assert all(kind.startswith("yaml ") for kind in kinds - commands)


@pytest.mark.parametrize(
    "page", [one for one in PAGES if script("sh", one)], ids=lambda one: one.name
)
def test_commands_run_in_an_empty_folder(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(TALOS_STACK).parent}:{os.environ['PATH']}"}
    command = ["bash", "-ec", script("sh", page)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_commands_run_in_the_lab(tmp_path):
    pages = (ROOT / "docs" / name for name in ("team.md", "day-two.md", "rehearsal.md"))
    everything = script("sh lab", *pages)
    assert len(everything) == len(script("sh lab", *PAGES))
    with DrivenLab(tmp_path, homelab({"addons": {}}), "homelab") as lab:
        lab.up()
        done = lab.run("bash", "-exo", "pipefail", "-c", everything)
    assert done.returncode == 0, done.stderr
    assert "### Stack `homelab`: no changes" in done.stdout


def test_make_knows_its_targets_and_the_tools_land_on_path():
    lines = script("sh make", *PAGES).replace("make ", f"{shutil.which('make')} --dry-run ")
    command = ["bash", "-ec", f"{lines}\ncommand -v pulumi talosctl kubectl"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


@pytest.mark.parametrize("line", re.findall(r"^talos-stack .*", script("sh online", *PAGES), re.M))
def test_a_command_that_needs_the_world_has_its_options(line):
    _, command, *arguments = shlex.split(line, comments=True)
    described = cli(command, "--help").stdout
    assert described
    assert [one for one in arguments if one.startswith("-") and one not in described] == []


@pytest.mark.parametrize(
    "block",
    [one for page in PAGES for one in blocks(page) if one.info.startswith("yaml ")],
    ids=lambda one: one.info,
)
def test_settings_are_valid_on_top_of_their_example(block):
    shown = {key.partition(":")[2]: one for key, one in yaml.safe_load(block.content).items()}
    assert findings(merge(example(block.info.split()[1]), shown)) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda one: one.name)
def test_links_lead_somewhere(page):
    def exists(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if target.is_file() else None
        return titles is not None and anchor in [
            "",
            *(one.lower().replace(" ", "-") for one in titles),
        ]

    assert [
        one for one in re.findall(r"\]\((?!http)(.+?)\)", page.read_text()) if not exists(one)
    ] == []
