"""Where machines and addresses come from. Nothing outside this package asks which site it is."""

from importlib import import_module

import pulumi

from talos_stack.secrets import Secrets
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.base import Site
from talos_stack.talos.image import ImageFactory


def open_site(
    stack: StackSettings, secrets: Secrets, factory: ImageFactory, opts: pulumi.ResourceOptions
) -> Site:
    # Imported by name, so that a stack loads no other site's SDK.
    site: type[Site] = import_module(f"{__name__}.{stack.site.module}").SITE
    return site(stack, secrets, factory, opts)
