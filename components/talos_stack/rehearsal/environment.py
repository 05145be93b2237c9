"""The environment of a command in the lab: the lab's programs, its state and its proxy."""

import json
import os
import sys
from importlib.metadata import distributions
from pathlib import Path
from shlex import join, quote

from talos_stack.rehearsal import buckets, control
from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.rehearsal.network import inject
from talos_stack.rehearsal.network.background import LOOPBACK
from talos_stack.rehearsal.workspace import Workspace, write_script

PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_FROM_THE_TERMINAL = ("TERM", "LANG", "LC_ALL", "COLUMNS", "NO_COLOR", "EDITOR")
_TALOSCTL = """\
case " $* " in *" upgrade-k8s "*) exec {stand_in} "$@";; esac
exec {real} "$@"\
"""
# The lab sets the keys with `pulumi config`, so that command must not request them again.
_PULUMI = """\
if [ "$1" != config ] && grep -qsi backup {file} && ! grep -qs {key} {file}; then {ask}; fi
exec {real} "$@"\
"""


def environment(workspace: Workspace, authority: KeyPair, passphrase: str) -> dict[str, str]:
    trusted = workspace.root / "ca.pem"
    trusted.write_bytes(authority.certificate)
    # Hetzner's library uses `requests`, which reads only REQUESTS_CA_BUNDLE.
    workspace.environment |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(trusted))
    path = str(_programs(workspace)), f"{sys.prefix}/bin", os.environ.get("PATH", os.defpath)
    own_path = map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep)))
    return {
        **{name: os.environ[name] for name in _FROM_THE_TERMINAL if name in os.environ},
        **workspace.environment,
        "PATH": os.pathsep.join(path),
        "PULUMI_HOME": str(workspace.folder("pulumi")),
        "PULUMI_BACKEND_URL": workspace.folder("state").as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": passphrase,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_IGNORE_AMBIENT_PLUGINS": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PIP_DISABLE_PIP_VERSION_CHECK": "true",
        "PIP_LIST": str(_package_list(workspace)),
        # The user's own add-ons may be on the user's PYTHONPATH.
        "PYTHONPATH": os.pathsep.join([str(Path(inject.__file__).parent), *own_path]),
        "no_grpc_proxy": LOOPBACK,
    }


def ask_for_bucket_keys(workspace: Workspace, stack_file: Path) -> None:
    """Makes each `pulumi` command first request the keys of a bucket that an edit has added."""
    request = f"import urllib.request; urllib.request.urlopen({buckets.KEYS_URL!r})"
    commands = _PULUMI.format(
        file=quote(str(stack_file)),
        key=buckets.KEYS[-1],
        ask=join([sys.executable, "-c", request]),
        real=quote(str(workspace.programs["pulumi"])),
    )
    (script := workspace.folder("bin") / "pulumi").unlink()
    write_script(script, commands)


def _package_list(workspace: Workspace) -> Path:
    """What `pip list` would say, from which Pulumi learns the plugins that it needs."""
    listed = [
        {"name": package.name, "version": package.version, "location": str(package.locate_file(""))}
        for package in distributions()
    ]
    (file := workspace.root / "packages.json").write_text(json.dumps(listed))
    return file


def _programs(workspace: Workspace) -> Path:
    folder = workspace.folder("bin")
    for name, program in workspace.programs.items():
        if name == "talosctl":
            stand_in = join([sys.executable, "-m", control.__name__])
            write_script(
                folder / name, _TALOSCTL.format(stand_in=stand_in, real=quote(str(program)))
            )
        else:
            (folder / name).symlink_to(program)
    return folder
