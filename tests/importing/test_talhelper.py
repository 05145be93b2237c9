"""`talos-stack import`, one kind of input at a time."""

import os
from textwrap import dedent

import pytest
import yaml

from support.labs import cli
from talos_stack.cli.stack_writing.layout import yaml_text
from talos_stack.cli.stack_writing.reading import documents_in
from talos_stack.cli.talhelper import templates
from talos_stack.cli.talhelper.json_patches import as_merges
from talos_stack.cli.talhelper.secrets import Secrets
from talos_stack.cli.talhelper.variables import Variables

HEAD = """\
clusterName: home
talosVersion: v1.13.9
kubernetesVersion: v1.35.4
allowSchedulingOnControlPlanes: true
endpoint: https://192.0.2.11:6443
"""
NODE = """\
nodes:
  - hostname: one
    ipAddress: 192.0.2.11
    controlPlane: true
    installDisk: /dev/sda
"""
WORKER = "  - {hostname: two, ipAddress: 192.0.2.12, installDisk: /dev/sda}\n"
SOPS = "sops:\n  mac: ENC[AES256_GCM,data:x,type:str]\n"
ENCRYPTED = "ENC[AES256_GCM,data:x,type:str]"


class Folder:
    def __init__(self, path):
        self.path = path

    def run(self, text, files=None, **variables):
        for name, content in {"talconfig.yaml": text, **(files or {})}.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(dedent(content))
        self.before = self.contents()
        command = "import", "talconfig.yaml", "-s", "home"
        return cli(*command, cwd=self.path, env=os.environ | variables)

    def imports(self, *arguments, **variables):
        done = self.run(*arguments, **variables)
        assert done.returncode == 0, done.stderr
        assert self.before.items() <= self.contents().items()
        checked = cli("check", "-s", "home", cwd=self.path)
        assert checked.returncode == 0, checked.stdout
        config = yaml.safe_load((self.path / "Pulumi.home.yaml").read_text())["config"]
        self.cluster, self.site, self.pools = config.values()
        return done.stdout

    def refuses(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 1
        assert "Traceback" not in done.stderr
        assert self.contents() == self.before
        return " ".join(done.stderr.split())

    def contents(self):
        return {file: file.read_text() for file in self.path.rglob("*") if file.is_file()}

    def node(self, name):
        assert cli("render", "-s", "home", "--to", "out", cwd=self.path).returncode == 0
        return next(yaml.safe_load_all((self.path / "out/nodes" / f"{name}.yaml").read_text()))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_the_smallest_cluster_gets_a_project_and_nothing_that_it_lacked(folder):
    output = folder.imports(HEAD + NODE + WORKER)
    assert (folder.cluster["cni"], folder.cluster["firewall"]) == ("flannel", False)
    assert folder.site == {"provider": "own-machines", "endpoint": "https://192.0.2.11:6443"}
    assert folder.pools["workers"]["nodes"] == [{"name": "two", "address": "192.0.2.12"}]
    assert (folder.path / "__main__.py").is_file()
    assert "There is no talsecret file here, so `pulumi up` makes a new cluster" in output


def test_control_planes_that_run_no_workloads_need_no_worker(folder):
    folder.imports(HEAD.replace("allowSchedulingOnControlPlanes: true\n", "") + NODE)
    assert folder.cluster["controlPlanesRunWorkloads"] is False


def test_a_patch_file_is_used_in_place_unless_it_must_change(folder):
    files = {
        "same.yaml": "machine: {sysctls: {a.b: '1'}}\n",
        "other.yaml": "# Costs $5.\nmachine: {env: {PRICE: $$5, ZONE: $ZONE}}\n",
        "empty.yaml": "\n",
        "patches/home/other.yaml": "the user's own\n",
        "talenv.yaml": "ZONE: 1.10\n",
    }
    folder.imports(HEAD + NODE + 'patches: ["@same.yaml", "@./other.yaml", "@empty.yaml"]', files)
    assert folder.cluster["patches"][-2:] == ["@same.yaml", "@patches/home/other-2.yaml"]
    written = (folder.path / "patches/home/other-2.yaml").read_text()
    assert written == "# Costs $5.\nmachine: {env: {PRICE: $5, ZONE: 1.10}}\n"


def test_a_file_at_the_end_of_a_patch_gains_no_line_break(folder):
    patch = "machine:\n  files:\n    - op: create\n      path: /var/a\n      content: |\n        a"
    folder.imports(HEAD + NODE + yaml.safe_dump({"patches": [patch]}))
    assert folder.node("one")["machine"]["files"][0]["content"] == "a"


def test_a_global_patch_still_wins_over_a_nodes(folder):
    patches = "patches: ['machine: {env: {WHO: %s}}']\n"
    folder.imports(HEAD + patches % "global" + NODE + "    " + patches % "node" + WORKER)
    assert folder.node("one")["machine"]["env"] == {"WHO": "global"}


def test_what_only_a_setting_may_say_leaves_the_patches(folder):
    patch = {
        "machine": {"install": {"image": "registry.example.com/own:v1.13.9", "disk": "/dev/vda"}},
        "cluster": {"network": {"cni": {"name": "none"}, "podSubnets": ["10.42.0.0/16"]}},
    }
    folder.imports(HEAD + NODE + 'patches: ["@p.yaml"]', {"p.yaml": yaml.safe_dump(patch)})
    assert (folder.cluster["cni"], folder.cluster["podCidr"]) == ("none", "10.42.0.0/16")
    assert folder.pools["control"]["image"] == {"installer": "registry.example.com/own"}
    assert folder.pools["control"]["disks"] == {"install": "/dev/vda"}
    assert "p.yaml" not in str(folder.cluster)


@pytest.mark.parametrize(
    ("names", "key"), [("i915, iscsi-tools", "extensions"), ("iscsi-tools, i915", "schematic")]
)
def test_extensions_out_of_order_stay_a_whole_schematic(folder, names, key):
    official = [f"siderolabs/{name}" for name in names.split(", ")]
    schematic = {"customization": {"systemExtensions": {"officialExtensions": official}}}
    folder.imports(f"{HEAD}{NODE}    schematic: {schematic}\n")
    assert key in folder.cluster | folder.pools["control"].get("image", {})


def test_encrypted_values_become_secrets_of_the_stack(folder):
    files = {
        "talenv.sops.yaml": f"TOKEN: {ENCRYPTED}\nDOMAIN: {ENCRYPTED}\nUNUSED: {ENCRYPTED}\n{SOPS}",
        "talsecret.sops.yaml": SOPS,
        "env.yaml": "machine: {env: {TOKEN: $TOKEN, LITERAL: '$${secret:no}'}}",
        "auth.sops.yaml": f"machine:\n  env:\n    PASSWORD: {ENCRYPTED}\n{SOPS}",
    }
    text = (
        'additionalApiServerCertSans: ["api.${DOMAIN}"]\npatches: ["@env.yaml", "@auth.sops.yaml"]'
    )
    output = folder.imports(HEAD + NODE + text, files, TOKEN="never-written")
    assert (
        """sops -d --extract '["TOKEN"]' talenv.sops.yaml | """
        "pulumi config set --secret talos-stack:TOKEN -s home"
    ) in output
    assert """--extract '["machine"]["env"]["PASSWORD"]' auth.sops.yaml""" in output
    assert "UNUSED" not in output
    assert "never-written" not in output + str(folder.contents())
    assert folder.cluster["importSecrets"] == "talsecret.sops.yaml"
    node = folder.node("one")
    assert node["cluster"]["apiServer"]["certSANs"] == ["api.placeholder-DOMAIN"]
    assert node["machine"]["env"] == {
        "TOKEN": "placeholder-TOKEN",
        "PASSWORD": "placeholder-auth-PASSWORD",
        "LITERAL": "${secret:no}",
    }


def test_a_secret_that_a_setting_needs_must_be_given(folder):
    text = HEAD.replace("192.0.2.11", "${HOST}") + NODE
    files = {"talenv.sops.yaml": f"HOST: {ENCRYPTED}\n{SOPS}"}
    refusal = folder.refuses(text, files)
    assert "endpoint: uses HOST of talenv.sops.yaml, but becomes a setting" in refusal
    assert "sops exec-env talenv.sops.yaml" in refusal
    output = folder.imports(text, files, HOST="api.example.com")
    assert folder.site["endpoint"] == "https://api.example.com:6443"
    assert "Written in clear text, since settings need them:\n  HOST" in output


def test_what_cannot_be_carried_is_listed(folder):
    text = """\
    ignoreHostname: true
    typo: 1
    nodeLabels: {id: "{{ .MachineConfig | toJson }}"}
    patches: ["[{op: remove, path: /machine/certSANs/0}]"]
"""
    text += WORKER.replace("}", ", nodeLabels: {node-role.kubernetes.io/worker: ''}}")
    listed = folder.imports(HEAD + NODE + text).split("Not carried over:")[1].split("\n\n")[0]
    assert "ignoreHostname: each node gets its `name`" in listed
    assert "the label node-role.kubernetes.io/worker: Kubernetes lets no worker" in listed
    assert "nodes[].typo: talhelper ignores it too" in listed
    assert "nodeLabels.id: its template {{ .MachineConfig | toJson }} cannot be" in listed
    assert "`remove /machine/certSANs/0`: no merge patch does the same" in listed


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "clusterName: is missing"),
        ("[a, b]", "talconfig.yaml = [a, b]: is not a mapping"),
        (HEAD + "nodes: [", "talconfig.yaml: is not valid YAML at line"),
        (HEAD + NODE + BOMB, "talconfig.yaml: expands to too many values"),
        (HEAD + NODE + "loop: &a [*a]", "has the alias *a inside its own anchor"),
        (HEAD + NODE.replace("true", "maybe"), "nodes[0].controlPlane = maybe: is not true or"),
        (HEAD + NODE.replace("true", "false"), "nodes = [one]: has no control plane"),
        (HEAD + NODE.replace("192.0.2.11", "fd00::1"), "= fd00::1: has no IPv4 address"),
        (HEAD + NODE.replace("/dev/sda", ""), "nodes[0].installDisk: is missing"),
        (HEAD.replace("1.13", "1.9") + NODE, "talosVersion = v1.9.9: is not a series"),
        (HEAD + NODE + "domain: ${NOT_SET}", "uses the variable `NOT_SET`, which is not set"),
        (HEAD + NODE + 'patches: ["@gone.yaml"]', "patches = gone.yaml: is not a file"),
        (HEAD + NODE + "patches: [{machine: {}}]", "is not text. Fix: start it with `- |-`"),
        (HEAD + NODE + "    schematic: {customisation: {}}", "did you mean `customization`?"),
        (
            HEAD + NODE + "    networkInterfaces: [{interface: eth0, addresses: [192.0.2/24]}]",
            "nodes[0].networkInterfaces[0] = 192.0.2/24: is not an IP address",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_input_is_refused_and_nothing_is_written(folder, text, message):
    assert message in folder.refuses(text)


def test_an_existing_stack_file_is_refused(folder):
    assert "Pulumi.home.yaml exists" in folder.refuses(HEAD + NODE, {"Pulumi.home.yaml": "ours"})


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("$SET-${SET}x", "a-ax"),
        ("$$SET $${SET} $ 5$", "$SET ${SET} $ 5$"),
        ("${UNSET:-b} ${UNSET-$SET} ${EMPTY:=c}", "b a c"),
        ("${SET:+e}${UNSET+f}", "e"),
    ],
)
def test_variables_take_each_form_of_envsubst(text, result, monkeypatch):
    monkeypatch.setenv("SET", "a")
    monkeypatch.setenv("EMPTY", "")
    assert Variables([], Secrets()).substitute(text, "text") == result


@pytest.mark.parametrize(
    ("template", "result"),
    [
        ('{{ .Image | splitList "/" | last | splitList ":" | first | trunc 2 }}', "ab"),
        ('a {{- if contains "x" .Image }}b{{ else }}c{{ end }}', "ac"),
        ('{{ "{{" }} kept {{`}}`}}{{/* gone */}}', "{{ kept }}"),
    ],
)
def test_templates_are_evaluated(template, result):
    assert templates.render(template, {".Image": "host/abc:v1"}) == result


@pytest.mark.parametrize(
    ("operation", "merges"),
    [
        ({"op": "add", "path": "/m/a~1b", "value": 1}, [{"m": {"a/b": 1}}]),
        ({"op": "add", "path": "/m/list/-", "value": 1}, [{"m": {"list": [1]}}]),
        (
            {"op": "replace", "path": "/m/list", "value": [1]},
            [{"m": {"list": {"$patch": "delete"}}}, {"m": {"list": [1]}}],
        ),
        ({"op": "move", "path": "/m/a", "from": "/m/b"}, None),
    ],
)
def test_json_patches_become_merges(operation, merges):
    assert as_merges(operation) == merges


def test_values_are_written_as_they_were_typed():
    text = 'a: [0o644, "0o644", off, "off", 1.10, "x: y", "", "*"]\nb: |\n  one\n\n  two\n'
    assert yaml_text(*documents_in(text, "text")) == text
