"""Where machines and addresses come from. Nothing outside this package asks which site it is."""

from importlib import import_module

from talos_stack.settings.stack import StackSettings
from talos_stack.sites.base import Site


def site_of(stack: StackSettings) -> type[Site]:
    # Imported by name, so that a stack loads no other site's SDK.
    site: type[Site] = import_module(f"{__name__}.{stack.site.module}").SITE
    return site
