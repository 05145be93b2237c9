"""The Gateway API's CRDs. Cilium and cert-manager look for them only as they start."""

from talos_stack.addons.base import Addon, PinnedVersion
from talos_stack.addons.install import Bundle, Install
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Manifest
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Text
from talos_stack.settings.versions import KUBERNETES, WorksWith

# The channel cannot be widened later: an admission policy in the bundle refuses that.
RELEASE = Manifest("kubernetes-sigs/gateway-api", "v1.6.1", "experimental-install.yaml")


class GatewayApi(Addon):
    """The Gateway API's CRDs, from its experimental channel. They come with Cilium or Istio."""

    pins = (("version", RELEASE),)
    works_with = (
        WorksWith(
            KUBERNETES,
            "older API servers refuse the validation rules of its TLSRoute",
            oldest="1.31",
            since="1.5",
        ),
    )

    version: PinnedVersion | None = None
    """The release, instead of the pinned one."""
    manifest: Text | None = None
    """A URL or a local file to install from, instead of the release on GitHub."""

    @classmethod
    def is_implied(cls, stack: StackSettings) -> bool:
        # In any other stack, whoever installs the pod network may bring CRDs of their own.
        return stack.cni == "cilium" or stack.has_gateway or "istio" in stack.addons

    @property
    def installed_version(self) -> str:
        return RELEASE.at(self.version).version

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(foundation=True)

    def install(self, stack: StackSettings) -> Install:
        return Install(Bundle("gateway-api", RELEASE.at(self.version), self.manifest))
