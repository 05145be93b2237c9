"""A lab as a test drives it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import yaml

from support import stacks
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.rehearsal import audits
from talos_stack.rehearsal.audits.state import learn_from_state
from talos_stack.rehearsal.lab import Lab, LabOptions
from talos_stack.rehearsal.steps import STEPS
from talos_stack.rehearsal.talos.devices import Card, Drive

TALOS_STACK = str(Path(sys.executable).with_name("talos-stack"))
# The tests start Go programs by the thousand, and these save each a quarter of its processor time.
THRIFTY = {"GOGC": "800", "GOMAXPROCS": "1"}


def cli(*arguments, cwd=stacks.ROOT, **options):
    command = [TALOS_STACK, *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL} | options if "input" not in options else options
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


def until(condition):
    def check():
        if not condition():
            raise NotYet("not so")

    wait_for("the lab", check, 60)


class DrivenLab(Lab):
    def __init__(self, folder, sections, stack="test", thrifty=True, **options):
        source = stacks.project(folder, sections, stack)
        options["environment"] = (THRIFTY if thrifty else {}) | options.get("environment", {})
        super().__init__(source, stack, LabOptions(offline=True, **options))
        self.mark = 0

    def edit(self, changes):
        file = yaml.safe_load(self.project.file.read_text())
        sections = {
            key.removeprefix("talos-stack:"): value for key, value in file["config"].items()
        }
        file["config"] = stacks.namespaced(stacks.edited(sections, changes))
        self.project.file.write_text(yaml.safe_dump(file, sort_keys=False))

    def give(self, node, cards=None, disks=None):
        """Gives a machine these cards or disks, whatever the stack file says that it has."""
        machine = self.fleet.labelled(node)
        if cards:
            made = (Card(name, f"02:00:00:00:00:{n:02x}") for n, name in enumerate(cards))
            machine.hardware = replace(machine.hardware, cards=tuple(made))
        if disks:
            machine.hardware = replace(machine.hardware, drives=tuple(map(Drive, disks)))

    def attempt(self, *arguments, **options):
        """Runs pulumi, with its preview, and keeps its output where the secrecy audit looks."""
        self.mark = self.steps.now()
        if arguments[0] in ("up", "destroy", "refresh"):
            arguments += ("--yes",)
        # A later `--parallel` among the arguments wins.
        command = "pulumi", arguments[0], "--parallel=64", *arguments[1:], "--non-interactive"
        command += ("--color=never",)
        done = self.run(*command, stderr=subprocess.STDOUT, **options)
        with (self.workspace.logs / "pulumi.log").open("a") as log:
            log.write(done.stdout)
        # pytest shows this where a test fails, and it stays out of the benchmark's table.
        diagnostics = done.stdout.split("Diagnostics:")[-1].partition("Outputs:")[0]
        print(*command, diagnostics[-3000:], file=sys.stderr)
        return done

    def succeeds(self, *arguments, **options):
        done = self.attempt(*arguments, **options)
        said = done.stdout.split("Diagnostics:")[-1]
        assert done.returncode == 0, f"{said}\n{self.steps.events('defect', 'refused')}"
        return done.stdout

    def fails(self, *arguments, **options):
        """The output on one line, which must hold no traceback."""
        done = self.attempt(*arguments, **options)
        assert done.returncode != 0, done.stdout.split("Diagnostics:")[-1]
        assert "Traceback" not in done.stdout, done.stdout.split("Diagnostics:")[-1]
        return " ".join(done.stdout.split())

    def up(self, changes=None, *flags):
        self.edit(changes)
        return self.succeeds("up", *flags)

    def stopped(self, changes=None, *flags):
        """An `up` that a gate stops. Its waits are cut short."""
        self.edit({"cluster.nodeTimeout": 8, **(changes or {})})
        output = self.fails("up", *flags)
        self.edit({"cluster.nodeTimeout": self.options.node_timeout})
        return output

    def refused(self, changes, *command):
        """What the preview says to an edit, which is then taken back."""
        before = self.project.file.read_text()
        self.edit(changes)
        output = self.fails(*command or ["preview"])
        self.project.file.write_text(before)
        return output

    def tool(self, *arguments, **options):
        """Runs `talos-stack` inside the lab."""
        self.mark = self.steps.now()
        return self.run(TALOS_STACK, *map(str, arguments), **options)

    def told(self, *arguments):
        """The exit code of a `talos-stack` command for this stack, and its output on one line."""
        done = self.tool(*arguments, "-s", self.stack_name, stderr=subprocess.STDOUT)
        assert "Traceback" not in done.stdout, done.stdout
        return done.returncode, " ".join(done.stdout.split())

    def setting(self, path):
        """What the stack file says now."""
        section, _, rest = path.partition(".")
        found = yaml.safe_load(self.project.file.read_text())["config"][f"talos-stack:{section}"]
        return dig(found, rest) if rest else found

    def node(self, name):
        return self.cluster.api.get(Ref("v1", "Node", name))

    def touched(self):
        """All that the last command did to any node, record or chart."""
        changes = [step for step in STEPS if step not in ("schematic", "static-pods", "validate")]
        return self.happened(*changes, "down")

    def assert_is_healthy(self):
        assert self.problems() == []
        assert len(self.fleet.etcd.up) == len(self.project.settings().control_planes)
        self.assert_was_safe()

    def assert_was_safe(self):
        """At no moment since the first quorum was a majority of etcd down, or anything unsafe."""
        counts = [tuple(map(int, event.detail.split("/"))) for event in self.steps.events("etcd")]
        assert [(up, nodes) for up, nodes in counts if up <= nodes / 2] == []
        assert self.steps.events("unsafe") == []
        assert len(self.steps.events("bootstrap")) == 1

    def every_secret(self):
        """With those that the plugins made, which the secrecy audit then looks for too."""
        learn_from_state(self)
        return self.handed_out

    def destroy(self):
        self.every_secret()
        self.pulumi("state", "unprotect", "--all", "--yes")
        return self.succeeds("destroy")

    def outputs(self):
        return json.loads(self.pulumi("stack", "output", "--json", "--show-secrets"))

    def resources(self):
        return dig(json.loads(self.pulumi("stack", "export")), "deployment.resources", [])

    def happened(self, *steps):
        """What the lab recorded during the last pulumi command, as `step subject`."""
        return [
            f"{event.step} {event.subject}" for event in self.steps.events(*steps, since=self.mark)
        ]

    def problems(self, which=audits.WHILE_UP):
        outputs = self.outputs() if which is audits.WHILE_UP else {}
        return [
            problem for audit in audits.audit(self, outputs, which) for problem in audit.problems
        ]
