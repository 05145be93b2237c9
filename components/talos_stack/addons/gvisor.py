"""The RuntimeClass of Talos's gVisor extension."""

from talos_stack.addons.base import Addon
from talos_stack.addons.install import Install, Object
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.needs import Needs
from talos_stack.settings.stack import StackSettings


class Gvisor(Addon):
    """The RuntimeClass `gvisor`. It comes with that extension."""

    has_settings = False

    @classmethod
    def is_implied(cls, stack: StackSettings) -> bool:
        own = (name for node in stack.nodes for name in node.image.extensions)
        return "gvisor" in stack.cluster.extensions or "gvisor" in own

    def needs(self, stack: StackSettings) -> Needs:
        # gVisor needs user namespaces, which Talos turns off.
        sysctls = {"user.max_user_namespaces": "11255"}
        return Needs(talos_patches=({"machine": {"sysctls": sysctls}},))

    def install(self, stack: StackSettings) -> Install:
        ref = Ref("node.k8s.io/v1", "RuntimeClass", "gvisor")
        return Install(Object(manifest(ref, handler="runsc")))
