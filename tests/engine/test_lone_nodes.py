"""A `TalosNode` with no roster, on a Talos that reboots for some changes."""

import pytest

from support.labs import DrivenLab, until
from support.stacks import lean

pytestmark = pytest.mark.long

PROGRAM = """
import pulumi
import pulumiverse_talos as talos
import yaml

import talos_stack as ts
from talos_stack.render.dry_run import DryRun
from talos_stack.render.nodes import Rendering
from talos_stack.clients.talos.secrets_file import from_provider
from talos_stack.runtime.history import history_of_this_stack

keys = talos.machine.Secrets("keys", talos_version="v1.12")
rendering = Rendering(ts.load_stack().stack)
image = rendering.stack.image_of(rendering.stack.nodes[0])
talos.imagefactory.Schematic("image", schematic=yaml.dump(image.schematic))
for saved in history_of_this_stack().every("talos:machine/secrets:Secrets").values():
    dry_run = DryRun(rendering, keys=from_provider(saved["machineSecrets"]))
    machine = ts.Machine(*map(pulumi.Output.from_input, ("192.0.2.11", "192.0.2.111")))
    configuration = dry_run.configuration(rendering.nodes["cp1"])
    ts.TalosNode("cp1", ts.NodeSettings(machine, configuration, keys.client_configuration, {}))
"""


def test_a_change_that_needs_a_reboot_is_staged_unless_the_program_asks_for_one(tmp_path):
    sections = lean({"pools.control.nodes.0.bootAddress": "192.0.2.111"}, 1, workers=0)
    with DrivenLab(tmp_path, sections) as lab:
        sent = []
        lab.steps.watchers.append(
            lambda event: event.step == "configure" and sent.append(event.detail)
        )

        def up(arguments=""):
            (lab.project.folder / "__main__.py").write_text(PROGRAM.format(arguments))
            lab.up()

        # The first run makes the keys, from which the next one renders a configuration.
        up()
        up()
        assert lab.steps.events("defect") == []
        until(lambda: lab.fleet.labelled("cp1").works)
        lab.succeeds("preview", "--expect-no-changes")
        up('[{"machine": {"env": {"A": "1"}}}]')
        assert lab.happened("down") == []
        up('[{"machine": {"env": {"A": "2"}}}], reboots=True')
        assert sent == ["first", "staged", "reboot"]
