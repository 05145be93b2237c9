"""What `talos_stack` exports, and the modules that released states name."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import talos_stack
from talos_stack.common.former_modules import MOVED


def test_type_checkers_and_programs_see_the_same_names():
    source = ast.parse(Path(talos_stack.__file__).read_text())
    imports = (node for node in ast.walk(source) if isinstance(node, ast.ImportFrom))
    declared = {name.asname: node.module for node in imports for name in node.names if name.asname}
    assert {name: getattr(talos_stack, name).__module__ for name in talos_stack.__all__} == declared


def test_the_components_lie_at_the_top():
    components = "Cluster", "FloatingIp", "TalosNode", "TalosCluster", "BootstrapSecrets"
    modules = {getattr(talos_stack, name).__module__ for name in (*components, "HelmRelease")}
    top = {f"talos_stack.{file.stem}" for file in Path(talos_stack.__file__).parent.glob("*.py")}
    assert top - modules == {
        f"talos_stack.{name}" for name in ("__init__", "platform", "references")
    }


def test_an_unknown_name_is_an_error_and_no_sdk_loads_unasked():
    with pytest.raises(AttributeError, match="has no attribute 'Clusters'"):
        _ = talos_stack.Clusters
    program = "import sys, talos_stack.cli; print([m for m in sys.modules if m[:6] == 'pulumi'])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize(("former", "present"), MOVED.items())
def test_a_former_module_gives_its_providers_and_nothing_else(former, present):
    old, new = (import_module(f"talos_stack.{name}") for name in (former, present))
    name = next(name for name in vars(new) if name.endswith("Provider") and name != "Provider")
    # The engine's process for dynamic providers has imported nothing of ours before.
    pickled = f"ctalos_stack.{former}\n{name}\n.".encode()
    program = f"import dill; print(dill.loads({pickled!r}).__module__)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert loaded.strip() == getattr(new, name).__module__
    with pytest.raises(AttributeError, match=f"Props has moved to talos_stack.{present}"):
        _ = old.Props
