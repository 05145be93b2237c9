"""`talos-stack tools -s STACK`, against a server of releases on loopback."""

import hashlib
import os
import platform
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from support.labs import cli
from support.stacks import project, single_node
from talos_stack.rehearsal import tools

NAME = f"talosctl-linux-{'amd64' if platform.machine() == 'x86_64' else 'arm64'}"


@pytest.fixture
def release(tmp_path):
    """Its `talosctl` notes each call, and hands it to a real one."""
    (folder := tmp_path / "releases/v1.13.9").mkdir(parents=True)
    script = f'#!/bin/sh\necho "$1" >> {tmp_path}/calls\nexec {shutil.which("talosctl")} "$@"\n'
    (folder / NAME).write_text(script)
    sums = {"metal-amd64.iso": "0" * 64, NAME: hashlib.sha256(script.encode()).hexdigest()}
    (folder / "sha256sum.txt").write_text("".join(f"{sums[name]}  {name}\n" for name in sums))
    return folder


@pytest.fixture
def run(release, tmp_path):
    (cache := tmp_path / "cache/talos-stack").mkdir(parents=True)
    (cache / tools.install().parent.name).symlink_to(tools.install().parent)
    handler = partial(SimpleHTTPRequestHandler, directory=release.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "PATH": os.defpath,
            "HOME": str(tmp_path),
            "XDG_CACHE_HOME": str(cache.parent),
            "TALOS_STACK_RELEASES": f"http://127.0.0.1:{server.server_port}",
        }
        yield partial(cli, cwd=project(tmp_path / "project", single_node()), env=env)
        server.shutdown()


def test_the_stacks_talosctl_is_installed_and_found_with_no_change_to_path(run, release, tmp_path):
    assert run("tools", "-s", "test").stdout.endswith("/talos/v1.13.9\n")
    checked = run("check", "-s", "test")
    assert (checked.returncode, "unchecked" in checked.stdout) == (0, False)
    assert "validate" in (tmp_path / "calls").read_text().split()
    assert "ok pulumi v3." in " ".join(run("doctor", "-s", "test").stdout.split())
    shutil.rmtree(release)
    assert run("tools", "-s", "test").returncode == 0


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (NAME, "tampered", "does not match the release's checksum, and was not installed"),
        ("sha256sum.txt", "", f"Talos v1.13.9 was released with no {NAME}"),
        ("sha256sum.txt", None, "answered 404. Fix: check that the stack's talosVersion has been"),
    ],
)
def test_a_bad_download_installs_nothing(run, release, tmp_path, file, content, message):
    (release / file).unlink()
    if content is not None:
        (release / file).write_text(content)
    done = run("tools", "-s", "test")
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert not (tmp_path / "cache/talos-stack/talos").exists()
