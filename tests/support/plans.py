"""The plan for an edit of a stack file, where the cluster is healthy and as the file had it."""

from dataclasses import replace

from support.stacks import settings
from talos_stack.clients.talos.talosctl import EtcdMember
from talos_stack.lifecycle.observation import Etcd, Kubelet, Machine, Observation, Reach
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.state import Record
from talos_stack.lifecycle.wanted import wanted_state
from talos_stack.render.nodes import Rendering
from talos_stack.settings.images import schematic_in


def state_of(sections):
    return wanted_state(Rendering(settings(sections)))


def healthy(state, wanted):
    """The machines that only `wanted` has are blank."""
    machines = {node.address: Machine(Reach.BLANK) for node in wanted.nodes}
    for node in state.nodes:
        schematic = schematic_in(node.installer)
        machines[node.address] = Machine(Reach.RUNNING, state.talos_of(node), schematic, node.name)
    planes = {node.name: node for node in state.control_planes}
    return Observation(
        machines,
        Etcd({name: EtcdMember(name, name, "", False) for name in planes}, planes),
        {node.name: Kubelet(None, state.kubernetes, state.talos_of(node)) for node in state.nodes},
    )


def planned(before, after, **seen):
    state, wanted = state_of(before), state_of(after)
    return plan(Record(state), wanted, replace(healthy(state, wanted), **seen))
