"""Values from files, held against the real Helm, and the words that Pulumi and Helm read apart."""

import json
import os
import subprocess
from base64 import b64decode
from pathlib import Path

import pytest
import yaml

from support.graph import Graph
from support.labs import cli
from support.stacks import PODINFO, hetzner, homelab, problems, project, settings, sharing_io
from talos_stack.common.documents import leaves
from talos_stack.references import references_in
from talos_stack.rehearsal.project import Project
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings import stack_file

SCALARS = [
    *("y", "Y", "yes", "Yes", "YES", "yEs", "n", "N", "no", "NO", "on", "On", "oN", "off", "OFF"),
    *("true", "True", "TRUE", "tRUE", "false", "'no'", '"on"', "nil", "'null'", "'~'", "=", "'<<'"),
    *("0", "-0", "+1", "010", "-010", "0o17", "0O17", "0644", "089", "00", "0_7", "0x1F", "-0x1f"),
    *("0X_1", "0x", "0b101", "-0b11", "0b2", "1_000", "1__0_", "_1", "-_1", "12:30", "1:2:3.5"),
    *("1.0", "1.10", "1.", ".5", "-.5", ".1_0", "._1", ".1_", "1e3", "1E+3", "1e-7", "1.5e300"),
    *("1e999", "1e", "1.2.3", "0.1", "1_0.5", "1000000", "1234567.0", "0.00001", "0.0001", "1e21"),
    *("9007199254740993", "9223372036854775807", "-9223372036854775809", "1" + "0" * 30),
    *("0x1FFFFFFFFFFFFFFFF", "+0xFFFFFFFFFFFFFFFF", "0" + "7" * 30, "9" * 400, "0x1p-2", "١٢"),
    *("2024-01-02", "2024-1-2", "2024-01-02T03:04:05Z", "2024-01-02 03:04:05.10", "2024-13-45"),
    *("!!str 1", "!!str no", "!!int '3'", "!!bool yes", "!!binary aGk=", "!own 1", "é😀", "inf"),
]
ONLY_VALUES = ["", "~", "null", "NULL", "!!null ''", "18446744073709551615", "!!float 1", "<<"]
FILES = {
    "scalars": "".join(f"a{n}: {text}\n" for n, text in enumerate(SCALARS + ONLY_VALUES)),
    "keys": "".join(f"a{n}:\n  {text}: 1\n" for n, text in enumerate([*SCALARS, ".inf", ".nan"])),
    "merge keys": """
        a: &a {x: 1, z: {deep: 1}}
        b: &b {x: 2, w: 2}
        before: {<<: *a, x: 3, z: {other: 1}}
        after: {x: 3, <<: *a}
        list: {<<: [*a, *b]}
        twice: {<<: *a, <<: *b}
        quoted: {"<<": *a}
    """,
    "repeated keys": "a: {b: 1}\na: {c: 2}\nyes: 1\non: 2",
    "anchors": "{a: &x 1, b: *x, c: &x [2], d: *x, &k e: 1, f: *k}",
    "tagged collections": "a: !!set {b, c}\nd: !!omap [e: 1]\nf: !own [1]",
    "blocks": "a: |\r\n  no\r\n  1\r\nb: >-\r\n  x\r\n  z\r\nc: |-\r\n  yes\r\n",
    "documents": "---\na: 1\n---\na: 2\nb: 2\n",
    "an empty first document": "---\n---\na: 1\n",
    "a broken second document": "a: 1\n---\nb: [\n",
    "empty": "",
    "comments": "# nothing\n",
    "null": "null",
    "byte order mark": "\ufeffa: 1\r\nb: no\r\n",
    "UTF-16": "a: é\n".encode("utf-16"),
    "JSON": '{\n\t"a": [1.0, null, "no", "\\u00e9"]\n}',
}
REFUSED = [
    ("- a", "is not a mapping. Fix: write each value as `key: value`."),
    ("a: [\n", "is not valid YAML at line 2"),
    (b"a: \xff", "is not UTF-8 text"),
    ("a: .inf", "has the number .inf, which Helm cannot take, at line 1. Fix: quote it."),
    ("a: 1\n~: 1", "has a key that Helm cannot take at line 2"),
    ("a: {{ .Values.b }}", "has a key that Helm cannot take at line 1"),
    ("18446744073709551615: 1", "has a key that Helm cannot take at line 1"),
    ("a: !!int hunter2", "has a value that does not fit its tag at line 1"),
    ("a: !!binary hunter2", "has a value that does not fit its tag at line 1"),
    ("a: {<<: 1}", "has a `<<` that merges no mapping at line 1"),
    ("a: *hunter2", "is not valid YAML at line 1: found undefined alias"),
]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def with_values(values):
    return homelab({"releases.web": PODINFO | {"values": values}})


def helm(*files, defaults=""):
    """Has the real Helm print the values that a chart's templates see."""
    write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 0.1.0}")
    write("chart/values.yaml", defaults)
    write("chart/templates/seen.yaml", "seen: {{ toJson .Values | b64enc }}")
    command = ["helm", "template", "chart", *(f"--values={file}" for file in files)]
    return subprocess.run(command, capture_output=True, text=True)


def seen_by_helm(*files, defaults=""):
    done = helm(*files, defaults=defaults)
    assert done.returncode == 0, done.stderr
    return json.loads(b64decode(yaml.safe_load(done.stdout)["seen"]))


def typed(values):
    """In Python `True == 1`, which a chart tells apart. All of Helm's numbers are floats."""
    return {
        path: repr(float(value) if type(value) is int else value) for path, value in leaves(values)
    }


def rendered(stack, path="releases/web/web.yaml"):
    write("rendered.yaml", PlatformRendering(stack).files({})[path])
    return "rendered.yaml"


@pytest.mark.parametrize("name", FILES)
def test_a_file_means_what_it_means_to_helm(name):
    write("values.yaml", FILES[name])
    stack, expected = settings(with_values("@values.yaml")), seen_by_helm("values.yaml")
    assert typed(stack.releases["web"].values) == typed(expected)
    assert seen_by_helm(rendered(stack)) == expected


@pytest.mark.parametrize(("content", "message"), REFUSED)
def test_a_file_that_helm_refuses_is_refused_with_its_line(content, message):
    write("values.yaml", content)
    assert "failed to parse values.yaml" in helm("values.yaml").stderr
    (told,) = problems(with_values("@values.yaml"))
    assert f"releases.web.values = @values.yaml: names 'values.yaml', which {message}" in told
    assert "hunter2" not in told


def test_a_list_merges_as_repeated_files_do():
    layers = [
        {"a": {"b": 1, "c": [1, 2]}, "gone": {"x": 1}, "text": "t", "back": None},
        {"a": {"c": [3], "d": {}}, "gone": None, "text": {"now": "a mapping"}},
        {"a": {"b": None}, "back": 2},
    ]
    for number, layer in enumerate(layers):
        write(f"{number}.yaml", json.dumps(layer))
    stack = settings(with_values(["@0.yaml", layers[1], Path("2.yaml")]))
    defaults = "{a: {b: 0, kept: 0}, gone: {x: 0}, back: 0}"
    expected = seen_by_helm("0.yaml", "1.yaml", "2.yaml", defaults=defaults)
    assert seen_by_helm(rendered(stack), defaults=defaults) == expected
    assert (expected["a"], "gone" in expected) == ({"c": [3], "d": {}, "kept": 0}, False)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("@valeus.yaml", "'valeus.yaml', which does not exist. Fix: did you mean `values.yaml`?"),
        (["@values.yaml", "@b.yaml"], "= [@values.yaml, @b.yaml]: names 'b.yaml', which does not"),
        ("values.yaml", 'has a file\'s name with no `@`. Fix: write "@values.yaml".'),
        ("@.", "which is not a file"),
        ("@/dev/zero", "which is not a file"),
        ("@https://example.com/values.yaml", "which is not a local path"),
        ("@large.yaml", "has 1,000,001 bytes, where the limit is 1 MB"),
        ("@sops.yaml", "is encrypted by SOPS. Fix: decrypt it"),
        ("@secret.yaml", "has a ${secret:...} in `a` that names no secret"),
        ("a: 1", "must be a mapping, a file or a list of these"),
        ([["@values.yaml"]], "must be a mapping, a file or a list of these"),
        (["@values.yaml"] * 21, "lists more than 20 files and mappings"),
        ("@two.yaml", "warning: releases.web.values = @two.yaml: has several YAML documents"),
    ],
)
def test_a_mistake_is_one_message(values, message):
    write("values.yaml", "---\na: 1\n---\n")
    write("large.yaml", "#" * 1_000_001)
    write("sops.yaml", "{a: 'ENC[x]', sops: {mac: 'ENC[y]'}}")
    write("secret.yaml", "a: ${secret:}")
    write("two.yaml", FILES["documents"])
    (told,) = problems(with_values(values))
    assert message in told


@pytest.mark.parametrize(
    ("example", "setting"),
    [
        (homelab, "addons.cilium.values"),
        (sharing_io, "addons.ceph.operatorValues"),
        (sharing_io, "addons.ceph.driverValues"),
        (sharing_io, "addons.powerdns.values"),
        (hetzner, "site.csi.values"),
    ],
)
def test_each_setting_takes_a_file_with_secrets_from_the_stack_files_folder(example, setting):
    folder = project(Path("elsewhere"), example({setting: ["@a/values.yaml", {"own": "@text"}]}))
    write("elsewhere/a/values.yaml", "extra:\n  token: ${secret:token}\n  debug: off\n")
    stack = stack_file.read_file(folder / "Pulumi.test.yaml").settings
    values = stack
    for key in setting.split("."):
        values = getattr(values, values.fields_by_key()[key])
    assert values == {"extra": {"token": "${secret:token}", "debug": False}, "own": "@text"}
    assert [reference.name for reference in references_in(values)] == ["token"]
    assert "talos-stack:token" in stack.secrets()


def test_null_reaches_the_provider_and_takes_the_place_of_our_own_value():
    assert Graph(homelab()).values("cilium")["k8sServiceHost"] == "localhost"
    write("values.yaml", "ipam:\n  mode:\nhubble: ~\n")
    sections = homelab({"addons.cilium.values": "@values.yaml", "cluster.firewall": False})
    sent = Graph(sections)["Release cilium"].request.object["values"]
    assert (sent["ipam"]["mode"], sent["hubble"]) == (None, None)

    file = rendered(settings(sections), "releases/kube-system/cilium.yaml")
    seen = seen_by_helm(file, defaults="{ipam: {mode: pool, kept: 1}, hubble: {enabled: true}}")
    assert (seen["ipam"], "hubble" in seen) == ({"kept": 1}, False)


def stack_file_with(values):
    """A project whose release has these values, exactly as they are typed here."""
    file = project(Path(), with_values("HERE")) / "Pulumi.test.yaml"
    file.write_text(file.read_text().replace("HERE", values))
    return file


@pytest.mark.parametrize(
    ("values", "key", "word", "switch"),
    [
        ("{debug: {enabled: no}}", ".debug.enabled", "no", "false"),
        ("{a: [1, ON]}", ".a[1]", "ON", "true"),
        ("[{}, {a: y}]", "[1].a", "y", "true"),
        ("{<<: [{a: Off}]}", ".a", "Off", "false"),
        ("{a: &a-long-anchor n}", ".a", "n", "false"),
    ],
)
def test_a_bare_switch_in_a_stack_file_is_refused_with_both_spellings(values, key, word, switch):
    (problem,) = stack_file.read_file(stack_file_with(values)).problems
    assert str(problem) == (
        f"error: releases.web.values{key} = {word}: is text to Pulumi, but {switch} to Helm and "
        f'Kubernetes.\n    Fix: write {switch} for the switch, or "{word}" in quotes for the text.'
    )


def test_text_stays_text_when_pulumi_rewrites_the_file(tmp_path):
    file = stack_file_with("""{a: "no", b: &b 'on', c: *b, d: !!str y, e: oN, off: null}""")
    environment = os.environ | {
        "PULUMI_BACKEND_URL": f"file://{tmp_path}",
        "PULUMI_CONFIG_PASSPHRASE": "test",
        "PULUMI_HOME": str(tmp_path / "home"),
        "PULUMI_SKIP_UPDATE_CHECK": "true",
    }
    for command in ("stack init test", "config set --path releases.web.values.f yes"):
        subprocess.run(["pulumi", *command.split()], env=environment, check=True)
    values = stack_file.read_file(file).settings.releases["web"].values
    assert values == {"a": "no", "b": "on", "c": "on", "d": "y", "e": "oN", "off": None, "f": "yes"}


def test_a_rehearsal_has_each_file_wherever_it_lies(tmp_path):
    files = ["a.yaml", ".hidden/b.yaml", "secrets.yaml", "../outside.yaml", "../source/c.yaml"]
    source = project(tmp_path / "source", with_values([f"@{file}" for file in files]))
    for file in files:
        write(source / file, f"{Path(file).stem}: no")
    copy = Project(source, "test", tmp_path / "lab/copy", node_timeout=60)
    values = stack_file.read_file(copy.file).settings.releases["web"].values
    assert values == dict.fromkeys(("a", "b", "secrets", "outside", "c"), False)


def test_render_writes_a_files_values(tmp_path):
    project(tmp_path, with_values("@values.yaml"))
    write("values.yaml", "replicaCount: 2\ningress: {enabled: no}\n")
    cli("render", "-s", "test", "--to", "out", cwd=tmp_path, check=True)
    text = (tmp_path / "out/releases/web/web.yaml").read_text()
    assert text.endswith("\nreplicaCount: 2\ningress:\n  enabled: false\n")
