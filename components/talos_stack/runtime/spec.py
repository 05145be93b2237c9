"""What a cluster is made from."""

from typing import NamedTuple

from talos_stack.runtime.secrets import Secrets
from talos_stack.settings.stack import StackSettings


class ClusterSpec(NamedTuple):
    """`load_stack` reads one from the stack file, and `build_stack` makes one in Python."""

    stack: StackSettings
    secrets: Secrets
