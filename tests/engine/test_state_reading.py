"""A program reads its own stack's state, on the `pulumi` that is first on PATH."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from select import select
from types import SimpleNamespace

import pulumi
import pytest
from pulumi.runtime import rpc

from support.graph import Graph
from talos_stack.common.documents import dump
from talos_stack.common.errors import StackError
from talos_stack.runtime.history import history_of_export, history_of_this_stack

PASSPHRASE, SECRET = "correct horse", "the-cluster-key"
PROMPT = b"Enter your passphrase"
PROGRAM = f"""
import json, os, pathlib, pulumi
from talos_stack.runtime import history

if os.environ.get("ENGINE_LACKS_IT"):
    history._READ_RESOURCES += "Gone"
if elsewhere := os.environ.get("PROGRAM_PATH"):
    os.environ["PATH"] = os.environ["XDG_CACHE_HOME"] = elsewhere
pathlib.Path("seen.json").write_text(json.dumps(history.history_of_this_stack().resources))

part = pulumi.ComponentResource("test:index:Part", "part")
secret = pulumi.Output.secret({{"plaintext": {SECRET!r}, "other": 1}})
part.register_outputs({{"key": secret}})
if not os.environ.get("NO_OUTPUTS"):
    pulumi.export("done", True)
"""
PART = "urn:pulumi:test::reader::test:index:Part::part"
KEPT = {"key": {"plaintext": SECRET, "other": 1}}
WAYS = pytest.mark.parametrize("way", [{}, {"ENGINE_LACKS_IT": "1"}], ids=["engine", "export"])


class Reader:
    def __init__(self, folder):
        self.folder, self.seen = folder, folder / "seen.json"
        self.environment = os.environ | {
            "PULUMI_BACKEND_URL": f"file://{folder}",
            "PULUMI_CONFIG_PASSPHRASE": PASSPHRASE,
            "PULUMI_HOME": str(folder / "home"),
            "PULUMI_SKIP_UPDATE_CHECK": "true",
        }
        runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
        (folder / "Pulumi.yaml").write_text(dump({"name": "reader", "runtime": runtime}))
        (folder / "__main__.py").write_text(PROGRAM)
        assert self.run("stack init test").returncode == 0

    def run(self, command, **variables):
        self.seen.unlink(missing_ok=True)
        done = subprocess.run(
            ["pulumi", *command.split(), "--non-interactive"],
            cwd=self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert SECRET not in done.stdout
        return done

    def sees(self, command, **variables):
        done = self.run(command, **variables)
        assert done.returncode == 0, done.stdout
        return json.loads(self.seen.read_text()).get(PART)

    def preview_with_typed_passphrase(self, **variables):
        """Everything that the terminal shows."""
        self.seen.unlink(missing_ok=True)
        environment = self.environment | variables | {"TERM": "xterm"}
        for name in ("PULUMI_CONFIG_PASSPHRASE", "CI", "GITHUB_ACTIONS"):
            environment.pop(name, None)
        ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command, shown = ["pulumi", "preview", "--diff", "--color=never"], b""
        with subprocess.Popen(command, cwd=self.folder, env=environment, **streams) as process:
            os.close(theirs)
            # Linux ends a terminal's output with an error.
            with suppress(OSError):
                while select([ours], [], [], 60)[0] and (chunk := os.read(ours, 4096)):
                    if PROMPT not in shown and PROMPT in shown + chunk:
                        os.write(ours, f"{PASSPHRASE}\r".encode())
                    shown += chunk
            os.close(ours)
            process.kill()
        return shown.decode()


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    reader = Reader(tmp_path_factory.mktemp("reader"))
    assert reader.sees("up --yes --skip-preview") is None
    return reader


@pytest.mark.long
@WAYS
def test_a_new_stack_is_empty_and_one_with_no_outputs_is_not(way, tmp_path):
    reader = Reader(tmp_path)
    assert reader.sees("preview", **way) is None
    assert reader.sees("up --yes --skip-preview", NO_OUTPUTS="1", **way) is None
    assert reader.sees("preview", **way) == KEPT


@WAYS
def test_an_update_reads_the_state_that_it_has_locked(way, deployed):
    assert deployed.sees(f"up --yes --skip-preview --target {PART}", **way) == KEPT


@pytest.mark.long
def test_the_engine_needs_no_pulumi_on_path_and_the_export_says_that_it_does(deployed):
    assert deployed.sees("preview", PROGRAM_PATH="/nowhere") == KEPT
    told = deployed.run("preview", PROGRAM_PATH="/nowhere", ENGINE_LACKS_IT="1").stdout
    assert "Cannot read the state of the stack test, so nothing was changed" in told
    assert "`pulumi` is not installed" in told
    assert not deployed.seen.exists()


@pytest.mark.long
def test_the_engine_has_a_typed_passphrase_and_the_export_says_that_it_lacks_it(deployed):
    assert PROMPT.decode() in deployed.preview_with_typed_passphrase()
    assert json.loads(deployed.seen.read_text())[PART] == KEPT
    told = deployed.preview_with_typed_passphrase(ENGINE_LACKS_IT="1")
    assert "the same backend and passphrase as the run" in told
    assert not deployed.seen.exists()


@pytest.mark.parametrize("answer", [None, {}, {"name": "test"}, {"outputs": "unknown"}])
def test_an_answer_in_another_form_is_not_an_empty_state(answer, monkeypatch):
    monkeypatch.setattr(pulumi.runtime, "invoke", lambda *_: SimpleNamespace(value=answer))
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("XDG_CACHE_HOME", "/nowhere")
    with pytest.raises(pulumi.RunError, match=r"Cannot read the state .* is not installed"):
        history_of_this_stack()


def test_mocks_need_not_answer():
    seen = []
    Graph(
        program=lambda: seen.append(history_of_this_stack().resources),
        answers={"readStackResourceOutputs": dict},
    )
    assert seen == [{}]


def test_a_secret_that_an_export_left_encrypted_is_not_taken_for_its_value():
    encrypted = {rpc._special_sig_key: rpc._special_secret_sig, "ciphertext": "v1:x"}
    with pytest.raises(StackError, match="left a secret encrypted"):
        history_of_export([{"urn": PART, "outputs": {"key": encrypted}}])
