"""What a real `pulumi up` would lack on this machine."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from talos_stack.cli.operations.live import LiveStack
from talos_stack.clients import programs, stack_config
from talos_stack.clients.pulumi_cli import pulumi
from talos_stack.clients.talos.command import client_version, prefer_talosctl_of
from talos_stack.common.errors import StackError
from talos_stack.common.masking import masked
from talos_stack.common.waiting import in_parallel
from talos_stack.settings import stack_file
from talos_stack.settings.reading import set_command
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Version

OLDEST_ENGINE = Version(3, 125, 0)
_LOGIN = "run `pulumi login 's3://YOUR-BUCKET?region=REGION'`"


class Finding(NamedTuple):
    subject: str
    result: str
    fix: str = ""
    blocks: bool = True


def examine(name: str) -> Iterator[Finding]:
    path = stack_file.path_of(name, Path())
    stack = stack_config.read_file(path, name).settings
    yield (engine := _engine())
    yield _talosctl(name, stack)
    if stack.platform and not programs.find("helm"):
        fix = "to upgrade a chart that holds data or CRDs, run `talos-stack tools`"
        yield Finding("helm", "not installed", fix, False)
    if not engine.fix:
        findings = list(_backend(name, stack))
        yield from findings
        if findings[-1] == Finding("stack", name):
            yield from _access(name)
    config = stack_config.config_of(path)
    for key, secret in stack.secrets().items():
        if key in config.secret_keys:
            yield Finding(key, "set")
        elif secret.required:
            yield Finding(key, f"not set ({secret.purpose})", f"run `{set_command(config, key)}`")
    variables = ("PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE")
    if "encryptionsalt:" in path.read_text() and not any(
        variable in os.environ for variable in variables
    ):
        yield Finding("passphrase", "Pulumi will ask for it", f"in CI, set {variables[0]}", False)


def _access(name: str) -> Iterator[Finding]:
    """Checks whether this machine can reach the Talos API of a running cluster."""
    try:
        live = LiveStack.open(name)
        state = live.history.record.state
        nodes = state.control_planes if state else []
        answers = in_parallel(lambda node: live.talosctl.answers(node.address), nodes)
    except StackError:
        return
    if not state or any(answers.values()):
        yield from [Finding("Talos API", "answers")] if state else ()
        return
    problem, fix = "no control plane answers", "check the machines, and the route to them"
    if state.admin_cidrs:
        problem += f", and they let in only cluster.adminCidrs ({', '.join(state.admin_cidrs)})"
        fix = "if your address has changed, put it into cluster.adminCidrs and run `pulumi up`"
        if not live.settings.site.has_firewall:
            fix += " from a machine that is let in: see docs/day-two.md#locked-out"
    yield Finding("Talos API", problem, fix)


def _engine() -> Finding:
    fix = f"install Pulumi {OLDEST_ENGINE} or newer, or put `$(talos-stack tools)` on PATH"
    try:
        version = Version.parse(re.findall(r"\d+\.\d+\.\d+", pulumi("version"))[0])
    except StackError:
        return Finding("pulumi", "not installed", fix)
    return Finding("pulumi", str(version), fix if version < OLDEST_ENGINE else "")


def _talosctl(name: str, stack: StackSettings) -> Finding:
    wanted, fix = stack.newest_talos, f"run `talos-stack tools -s {name}`"
    prefer_talosctl_of(wanted)
    try:
        version = client_version()
    except StackError:
        return Finding("talosctl", "not installed", f"to install talosctl {wanted}, {fix}")
    if version.series < wanted.series:
        fix = f"to upgrade Kubernetes, install {wanted}: {fix}"
        return Finding("talosctl", str(version), fix, False)
    return Finding("talosctl", str(version))


def _backend(name: str, stack: StackSettings) -> Iterator[Finding]:
    try:
        url = json.loads(pulumi("whoami", "--json"))["url"]
        stacks = [entry["name"] for entry in json.loads(pulumi("stack", "ls", "--json"))]
    except StackError as error:
        yield Finding("backend", masked(str(error).splitlines()[0]), _LOGIN)
        return
    is_refused = url.startswith("file:") and not stack.cluster.allow_local_state
    yield Finding("backend", masked(url), f"it is local: {_LOGIN}" if is_refused else "")
    if name in stacks or name.rpartition("/")[2] in stacks:
        yield Finding("stack", name)
    else:
        yield Finding("stack", "not in the backend", f"run `pulumi stack init {name}`")
