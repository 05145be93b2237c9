"""`init`, `doctor`, stacks side by side, and the schema."""

import json
import os

import jsonschema
import pytest
import yaml

from support.labs import cli
from support.stacks import ROOT, THE_REST, equinix, homelab, namespaced, project, sharing_io
from talos_stack.rehearsal import tools
from talos_stack.settings.registry import SITES

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "stack.schema.json").read_text()))


@pytest.mark.parametrize("site", SITES)
def test_init_writes_a_project_and_stacks_that_do_not_collide(tmp_path, site):
    first = cli("init", "staging", "--site", site, cwd=tmp_path)
    assert "Pulumi.yaml, __main__.py, requirements.txt" in first.stdout
    assert "  pulumi stack init staging\n" in first.stdout
    second = cli("init", "prod", "--site", site, cwd=tmp_path)
    assert second.stdout.startswith("Wrote Pulumi.prod.yaml. ")
    assert cli("check", "-s", "prod", cwd=tmp_path).stdout.startswith("Pulumi.prod.yaml is valid")
    SCHEMA.validate(yaml.safe_load((tmp_path / "Pulumi.prod.yaml").read_text()))


@pytest.mark.parametrize(
    ("name", "site", "message"),
    [
        ("test", "hetzner", "Pulumi.test.yaml exists."),
        ("../up", "hetzner", "'../up' cannot name a stack."),
        ("new", "hetzer", "did you mean `hetzner`?"),
    ],
)
def test_init_refuses_and_writes_nothing(tmp_path, name, site, message):
    before = {file: file.read_text() for file in project(tmp_path, homelab()).iterdir()}
    done = cli("init", name, "--site", site, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (1, True)
    assert {file: file.read_text() for file in tmp_path.iterdir()} == before


ELSEWHERE = {"dns.domain": "other.example.com"}
PARENT = {"dns.zone": "example.org"}


@pytest.mark.parametrize(
    ("first", "other", "message"),
    [
        (
            equinix(),
            equinix(),
            "dns.domain = sharing.io: is also claimed by dns.domain of Pulumi.b",
        ),
        (homelab(), homelab(ELSEWHERE), "site.apiAddress = 192.0.2.10: is also claimed by"),
        (homelab(), homelab(ELSEWHERE | {"site.network": "garage"}), "is valid"),
        (
            equinix(PARENT | {"dns.domain": "a.example.org"}),
            equinix(PARENT | {"dns.domain": "b.example.org"}),
            "set dns.createZone to false in the other",
        ),
        (
            equinix(PARENT | {"dns.domain": "a.example.org"}),
            equinix(PARENT | {"dns.domain": "b.example.org", "dns.createZone": False}),
            "is valid",
        ),
        (homelab(), {"cluster": "broken"}, "is valid"),
    ],
)
def test_check_notices_what_two_stacks_both_claim(tmp_path, first, other, message):
    project(project(tmp_path, first, "a"), other, "b")
    done = cli("check", "-s", "a", cwd=tmp_path)
    assert message in done.stdout
    assert done.returncode == (message != "is valid")


def test_the_schema_takes_the_examples_and_flags_a_wrong_key():
    for file in ROOT.glob("Pulumi.*.yaml"):
        SCHEMA.validate(yaml.safe_load(file.read_text()))
    SCHEMA.validate({"config": namespaced(sharing_io(THE_REST | {"addons.longhorn": None}))})
    assert not SCHEMA.is_valid({"config": namespaced(homelab({"site.gatway": "192.0.2.1"}))})


@pytest.mark.parametrize(
    ("command", "file"), [("schema", "stack.schema.json"), ("reference", "docs/settings.md")]
)
def test_what_is_made_from_the_models_is_current(command, file):
    assert cli(command).stdout == (ROOT / file).read_text(), "run `make docs`"


def test_doctor_names_what_is_lacking(tmp_path):
    folder, state = project(tmp_path / "project", homelab()), tmp_path / "state"
    state.mkdir()

    def doctor(path):
        environment = {"PATH": path, "HOME": str(tmp_path), "PULUMI_BACKEND_URL": state.as_uri()}
        done = cli("doctor", cwd=folder, env=environment | {"PULUMI_SKIP_UPDATE_CHECK": "true"})
        assert done.returncode == 1
        return " ".join(done.stdout.split())

    assert "LACKS pulumi not installed" in doctor(str(tmp_path))
    found = doctor(f"{tools.install()}{os.pathsep}{os.defpath}")
    assert "ok pulumi v3.125.0" in found
    assert "note talosctl v1.12.6 to upgrade Kubernetes, install v1.13.9" in found
    assert "it is local: run `pulumi login" in found
    assert "not in the backend run `pulumi stack init test`" in found
    assert "run `pulumi config set --secret talos-stack:tsigSecret -s test`" in found
