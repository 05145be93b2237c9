"""`cluster.importSecrets` with a file that the real SOPS encrypted, and the real engine."""

import json
import shutil
import subprocess

import pyrage
import pytest

from support.labs import DrivenLab
from support.stacks import DAY_ONE, settings, single_node
from talos_stack.common.documents import dump
from talos_stack.common.errors import StackError
from talos_stack.lifecycle.history import History
from talos_stack.rehearsal.plugins import talos_secrets
from talos_stack.rehearsal.plugins.model import revealed
from talos_stack.rehearsal.steps import Fault
from talos_stack.runtime import imported_secrets

needs_sops = pytest.mark.skipif(not shutil.which("sops"), reason="needs sops on PATH")


def import_id(path):
    stack = settings(single_node({"cluster.importSecrets": path} if path else None))
    return imported_secrets.import_id(stack, History().generations)


def encrypt(text, file):
    """Returns the key that opens the file."""
    identity = pyrage.x25519.Identity.generate()
    file.write_text(text)
    subprocess.run(["sops", "-e", "-i", "--age", str(identity.to_public()), file], check=True)
    return str(identity)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_file_in_clear_text_goes_to_the_provider_as_it_is(folder):
    (folder / "secrets.yaml").write_text("trustdinfo: {token: one}\n")
    assert (import_id("secrets.yaml"), import_id(None)) == ("secrets.yaml", None)


def test_an_encrypted_file_needs_sops(folder, monkeypatch):
    (folder / "talsecret.sops.yaml").write_text("sops:\n  version: 3.9.0\n")
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(StackError, match="is encrypted, and there is no `sops` on PATH"):
        import_id("talsecret.sops.yaml")


@needs_sops
def test_each_reader_gets_the_text_once_and_no_file_holds_it(folder, monkeypatch):
    key = encrypt("trustdinfo: hidden\n", folder / "talsecret.sops.yaml")
    with pytest.raises(StackError, match=r"(?s)cannot be decrypted.*give SOPS your key"):
        import_id("talsecret.sops.yaml")
    monkeypatch.setenv("SOPS_AGE_KEY", key)
    pipe = folder / import_id("talsecret.sops.yaml")
    assert {pipe.read_text() for _ in range(200)} == {"trustdinfo: hidden\n"}
    assert pipe.is_fifo()
    assert pipe.stat().st_mode & 0o777 == 0o600
    assert [file.name for file in folder.iterdir() if file.is_file()] == ["talsecret.sops.yaml"]


@needs_sops
def test_a_running_cluster_is_taken_over_from_an_encrypted_talsecret(tmp_path):
    dns = {"domain": "a.example", "provider": "manual"}
    with DrivenLab(tmp_path, single_node(DAY_ONE | {"dns": dns})) as lab:
        lab.steps.fail(Fault("object"))
        lab.fails("up")
        lab.steps.heal()
        exported = json.loads(lab.pulumi("stack", "export", "--show-secrets"))["deployment"]
        (secrets,) = (
            resource for resource in exported["resources"] if resource["type"].endswith(":Secrets")
        )
        bundle = talos_secrets.to_file(revealed(secrets["outputs"]["machineSecrets"]))
        key = encrypt(dump(bundle), lab.project.folder / "talsecret.sops.yaml")
        lab.pulumi("stack", "rm", "--yes", "--force", "--preserve-config")
        lab.pulumi("stack", "init", "test")

        lab.environment["SOPS_AGE_KEY"] = key
        lab.edit({"cluster.importSecrets": "talsecret.sops.yaml"})
        lab.succeeds("preview")
        lab.up()
        assert lab.happened("bootstrap", "install") == []
        for _ in range(2):
            lab.up()
            assert lab.happened("configure", "bootstrap", "reset") == []
        assert bundle["trustdinfo"]["token"] not in lab.pulumi("stack", "export")
        assert list(lab.project.folder.glob("*.secrets.*")) == []
        assert lab.problems() == []
