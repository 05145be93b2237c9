"""Only a site's users need its SDK."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import PackageNotFoundError, packages_distributions
from itertools import chain

import pulumi
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.labs import cli
from support.stacks import ROOT, equinix, hetzner, settings
from talos_stack.common.errors import StackError
from talos_stack.rehearsal.plugins import host
from talos_stack.sites.base import site_of

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_library_loads_without_any_site_sdk():
    program = """
import sys

sys.modules.update(dict.fromkeys(sys.argv[1:]))
import talos_stack

for name in talos_stack.__all__:
    if not name.lower().startswith(("equinix", "hetzner")):
        assert getattr(talos_stack, name)
print(talos_stack.Cluster.__name__ == "Cluster")
"""
    absent = "hcloud", "pulumi_command", "pulumi_equinix_metal", "pulumi_hcloud", "pkg_resources"
    assert subprocess.check_output([sys.executable, "-c", program, *absent], text=True) == "True\n"


@pytest.mark.parametrize(
    ("sections", "sdk", "extra"),
    [(equinix(), "pulumi_equinix_metal", "equinix"), (hetzner(), "pulumi_hcloud", "hetzner")],
)
def test_the_program_names_the_extra_with_a_missing_sdk(monkeypatch, sections, sdk, extra):
    monkeypatch.setitem(sys.modules, sdk, None)
    monkeypatch.delitem(sys.modules, f"talos_stack.sites.{extra}.resources", raising=False)
    with pytest.raises(pulumi.RunError) as raised:
        site_of(settings(sections))
    assert f"needs the module {sdk}, which is not installed" in str(raised.value)
    assert f"`pip install 'talos-stack[{extra}]'`" in str(raised.value)


def test_requirements_pin_what_every_site_needs():
    extras = PROJECT["optional-dependencies"]
    needed = (*PROJECT["dependencies"], *extras["equinix"], *extras["hetzner"])
    pinned = re.findall(r"(?m)^([\w-]+)==", (ROOT / "requirements.txt").read_text())
    assert {re.split("[<>=]", requirement)[0] for requirement in needed} - set(pinned) == set()


@pytest.mark.parametrize(
    ("site", "extras"),
    [
        ("equinix-metal", "equinix,rehearsal"),
        ("hetzner", "hetzner,rehearsal"),
        ("own-machines", "rehearsal"),
    ],
)
def test_a_new_project_requires_the_extra_of_its_site(tmp_path, site, extras):
    cli("init", "prod", "--site", site, cwd=tmp_path)
    assert f"talos-stack[{extras}] @ " in (tmp_path / "requirements.txt").read_text()


@pytest.mark.parametrize(
    ("plugin", "extra"),
    [("command", "hetzner"), ("equinix-metal", "equinix"), ("hcloud", "hetzner")],
)
def test_the_lab_names_the_extra_with_a_missing_sdk(monkeypatch, plugin, extra):
    def absent(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(host, "version", absent)
    with pytest.raises(StackError) as raised:
        host.sdk_version(plugin)
    assert str(raised.value) == (
        f"This stack needs pulumi-{plugin}, which is not installed. "
        f"Fix: run `pip install 'talos-stack[{extra}]'`."
    )
    assert any(
        f"pulumi-{plugin}" in requirement for requirement in PROJECT["optional-dependencies"][extra]
    )


def test_every_import_is_declared_and_every_pin_is_within_its_bounds():
    extras = PROJECT["optional-dependencies"].values()
    declared = [Requirement(line) for line in chain(PROJECT["dependencies"], *extras)]
    pins = "".join(file.read_text() for file in ROOT.glob("requirements*.txt"))
    pinned = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", pins))
    assert [wanted for wanted in declared if pinned[wanted.name] not in wanted.specifier] == []

    files = (ROOT / "components").rglob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    paths = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    paths += (name.name for node in nodes if isinstance(node, ast.Import) for name in node.names)
    imported = {path.partition(".")[0] for path in paths}
    names, makers = {wanted.name for wanted in declared}, packages_distributions()
    foreign = imported - sys.stdlib_module_names - {"talos_stack"}
    assert [
        module for module in foreign if names.isdisjoint(map(canonicalize_name, makers[module]))
    ] == []
