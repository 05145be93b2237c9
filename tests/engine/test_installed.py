"""The package as others get it."""

import shutil
import subprocess
import sys

import pytest

from support.stacks import ROOT


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_and_a_git_url_install_the_same_working_package(tmp_path):
    probe = [sys.executable, "-m", "pip", "download", "--no-deps", "--retries=0", "setuptools"]
    if subprocess.run(probe, cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("needs a Python package index")
    source, demo, venv = (tmp_path / name for name in ("source", "demo", "venv"))
    shutil.copytree(
        ROOT / "components",
        source / "components",
        ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"),
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for git in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run("git", *git, cwd=source)
    run(sys.executable, "-m", "venv", venv, cwd=tmp_path)
    # With `pulumi` on PATH, building pulumi-equinix-metal would try to download its plugin.
    pip = "env", f"PATH={shutil.which('git').rpartition('/')[0]}", venv / "bin/python", "-m", "pip"

    def contents():
        (package,) = venv.glob("lib/*/site-packages/talos_stack")
        return {file: file.read_bytes() for file in package.rglob("*.*") if file.suffix != ".pyc"}

    run(*pip, "wheel", "--no-deps", source, cwd=tmp_path)
    run(
        *pip,
        "install",
        "--no-compile",
        f"{next(tmp_path.glob('talos_stack-*.whl'))}[rehearsal]",
        cwd=tmp_path,
    )
    from_wheel = contents()
    run(*pip, "uninstall", "--yes", "talos-stack", cwd=tmp_path)
    requirement = f"talos-stack[rehearsal] @ git+file://localhost{source}"
    run(*pip, "install", requirement, cwd=tmp_path)
    assert contents() == from_wheel

    demo.mkdir()
    run(venv / "bin/talos-stack", "init", "demo", "--site", "own-machines", cwd=demo)
    assert (demo / "requirements.txt").read_text().startswith(f"{requirement}@")
    assert (demo / ".github/actions/setup/action.yml").is_file()
    assert not [*venv.glob("lib/*/site-packages/pulumi_equinix_metal")]
    assert "Passed in" in run(
        venv / "bin/talos-stack", "rehearse", "-s", "demo", "--offline", cwd=demo
    )
