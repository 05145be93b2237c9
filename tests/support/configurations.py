"""A node's whole configuration, as the real `talosctl` makes it, and all that `check` says."""

from support import stacks
from talos_stack.checks import examine
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.render.dry_run import DryRun
from talos_stack.render.nodes import Rendering
from talos_stack.settings import stack_file


def read(stack):
    """From sections, or from the path of a stack file."""
    return stacks.reading(stack) if isinstance(stack, dict) else stack_file.read_file(stack)


def configure(stack, name, known=None):
    """It passes Talos's validation with no warning."""
    rendering = Rendering(read(stack).settings)
    node, dry_run = rendering.nodes[name], DryRun(rendering, known)
    assert node.fitting.problems == []
    assert dry_run.validate(node) == []
    return Configuration(dry_run.configuration(node))


def findings(stack, secrets=None):
    reading = read(stack)
    examine(reading, secrets)
    return [" ".join(str(problem).split()) for problem in reading.problems]
