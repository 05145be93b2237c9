"""Every reader of YAML has the same limits, and lets an anchor's name be used again."""

import ast
import time

import pytest

from support.stacks import ROOT, homelab, problems, settings
from talos_stack.addons.manifest_files import objects_in
from talos_stack.cli.stack_writing.reading import documents_in
from talos_stack.clients.kubernetes import bundles
from talos_stack.common import yaml_parsing
from talos_stack.common.documents import load_all
from talos_stack.common.errors import StackError
from talos_stack.settings import stack_file

PACKAGE = ROOT / "components/talos_stack"
# The parts of PyYAML that parse no text. Each other name is for `yaml_parsing.py` alone.
HARMLESS = {
    *("Node", "ScalarNode", "SequenceNode", "MappingNode", "YAMLError", "MarkedYAMLError"),
    *("dump", "dump_all", "safe_dump", "serialize", "serialize_all", "SafeDumper", "CSafeDumper"),
    *("constructor", "resolver"),
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
DEEP_BY_ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(70))
REUSED = "{a: &port web, b: *port, c: &port admin, d: *port}"
READ_AS = {"a": "web", "b": "web", "c": "admin", "d": "admin"}


def own_parsing(source):
    """The names by which a module could parse YAML for itself."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [
                f"{name.name}.{name.asname}" if name.asname else name.name for name in node.names
            ]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{name.name}" for name in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "yaml":
            names.append(f"yaml.{node.attr}")
    return [
        name
        for name in names
        for library, *inside in [name.split(".")]
        if library == "ruamel" or (library == "yaml" and inside and inside[0] not in HARMLESS)
    ]


def test_only_one_module_parses_yaml():
    parsers = [file.name for file in PACKAGE.rglob("*.py") if own_parsing(file.read_text())]
    assert parsers == ["yaml_parsing.py"]


@pytest.mark.parametrize(
    "source",
    [
        "import yaml\nyaml.safe_load(text)",
        "import yaml\nclass Loader(yaml.CBaseLoader): pass",
        "import yaml as other",
        "from yaml import compose",
        "from yaml.loader import SafeLoader",
        "from ruamel.yaml import YAML",
    ],
)
def test_a_module_that_parses_for_itself_is_found(source):
    assert len(own_parsing(source)) == 1


def told_by(read):
    def tell(file):
        with pytest.raises(StackError) as refused:
            read(file)
        return str(refused.value)

    return tell


def told_of(setting, value):
    def tell(_):
        (problem,) = problems(homelab({setting: value}))
        return problem

    return tell


READERS = {
    "stack file": told_by(stack_file.read_file),
    "patch": told_of("cluster.patches", "@Chart.yaml"),
    "manifest": told_of("manifests.own", "copy.yaml"),
    "chart": told_of("releases.web.chart", "./"),
    "values": told_of("addons.cilium.values", "@Chart.yaml"),
    "talhelper": told_by(lambda file: documents_in(file.read_text(), file.name)),
    "release manifest": told_by(lambda file: bundles.load(str(file))),
    "what a program prints": told_by(lambda file: load_all(file.read_text())),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB + "version: *a40", "expands to too many values"),
        ("a: " + "[" * 100_000, "is nested too deeply"),
        ("a: " + "[" * 61 + "]" * 61, "is nested too deeply"),
        (DEEP_BY_ALIASES, "is nested too deeply"),
        ("a: &a [*a]", "has the alias *a inside its own anchor"),
    ],
    ids=["bomb", "very deep", "deep", "deep by aliases", "cycle"],
)
def test_each_reader_refuses_the_same_at_once(reader, text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("Chart.yaml", "copy.yaml"):
        (tmp_path / name).write_text(text)
    started = time.process_time()
    assert message in READERS[reader](tmp_path / "Chart.yaml")
    assert time.process_time() - started < 5


def test_the_limit_on_aliases_is_for_all_documents_together():
    document = f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 15}]\n---\n"
    assert len(load_all(document)[0]["b"]) == 15
    with pytest.raises(StackError, match="expands to too many values"):
        load_all(document * 2)


def test_a_text_with_too_many_values_is_refused(monkeypatch):
    monkeypatch.setattr(yaml_parsing, "MOST_VALUES", 1000)
    with pytest.raises(StackError, match="has more than 1,000 keys and values"):
        load_all(f"a: [{'1, ' * 1000}]")


def test_a_huge_file_is_not_read(tmp_path):
    with (tmp_path / "a.yaml").open("wb") as file:
        file.truncate(1 << 40)
    (told,) = problems(homelab({"manifests.own": str(tmp_path / "a.yaml")}))
    assert "holds a.yaml, which is larger than 32 MB. Fix: split it." in told


def test_an_alias_takes_the_latest_anchor_of_its_name(tmp_path):
    assert load_all(REUSED) == documents_in(REUSED, "talconfig.yaml") == [READ_AS]
    assert load_all("{a: &x [&x 1, *x], b: *x}") == [{"a": [1, 1], "b": 1}]

    file = tmp_path / "Pulumi.test.yaml"
    file.write_text(f"config: {{other:key: {REUSED}}}")
    assert stack_file.parse(file)[0].values == {"other:key": READ_AS}

    file.write_text(f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {REUSED}}}")
    assert objects_in(file)[0]["data"] == READ_AS

    (patch,) = settings(homelab({"cluster.patches": f"machine: {{env: {REUSED}}}"})).cluster.patches
    assert patch.document == {"machine": {"env": READ_AS}}


def test_an_alias_with_no_anchor_is_not_shown():
    (told,) = problems(homelab({"cluster.patches": ["machine: {}\n" * 8 + "a: *hunter2"]}))
    assert "is not valid YAML at line 9: found undefined alias" in told
    assert "hunter2" not in told
