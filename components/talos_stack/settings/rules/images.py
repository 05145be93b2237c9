"""Whether each node's image exists, and holds what the stack needs of it."""

import re
from collections.abc import Iterator

from talos_stack.common.documents import dig
from talos_stack.settings.base import while_valid
from talos_stack.settings.factory_catalogue import (
    extension_problems,
    overlay_image,
    overlay_problems,
)
from talos_stack.settings.images import ImageSettings
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.rules.base import Rule
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Version

_BUILT_IN = {"extensions": "extensions", "kernelArgs": "kernel_args", "overlay": "overlay"}


def _image_settings(stack: StackSettings) -> Iterator[tuple[str, ImageSettings, Version]]:
    """Each `image` of the stack file, with its key and the Talos that it is for."""
    for name, pool in stack.pools.items():
        yield f"pools.{name}.image", pool.image, pool.talos_version or stack.cluster.talos_version
    for node in stack.nodes:
        if "image" in node.entry.model_fields_set:
            yield f"{node.key}.image", node.entry.image, stack.talos_of(node)


def _unknown_parts(stack: StackSettings) -> Iterator[Problem]:
    own = (pool.talos_version for pool in while_valid(lambda: stack.pools.values()))
    oldest = min([stack.cluster.talos_version, *filter(None, while_valid(lambda: own))])
    for name in stack.cluster.extensions:
        yield from extension_problems("cluster.extensions", name, oldest)
    for key, image, talos in _image_settings(stack):
        for name in image.extensions:
            yield from extension_problems(f"{key}.extensions", name, talos)
        if board := image.overlay:
            unknown = list(overlay_problems(f"{key}.overlay", board.name, board.image, talos))
            yield from unknown
            if not (board.image or overlay_image(board.name)) and unknown[0].warning:
                fix = "name the image that holds it, as in `image: siderolabs/sbc-rockchip`."
                yield Problem(f"{key}.overlay.image", NO_VALUE, "is missing", fix)
        whole = image.schematic
        for name in dig(whole, "customization.systemExtensions.officialExtensions", ()):
            yield from extension_problems(f"{key}.schematic", name, talos)
        if name := dig(whole, "overlay.name"):
            holder = dig(whole, "overlay.image")
            yield from overlay_problems(f"{key}.schematic.overlay", name, holder, talos)


def _installer_tags(stack: StackSettings) -> Iterator[Problem]:
    for key, image, talos in _image_settings(stack):
        tag = re.search(r":(v\d+\.\d+\.\d+)", image.installer or "")
        if tag and tag[1] != str(talos):
            owner = "cluster." if talos == stack.cluster.talos_version else "its pool's "
            what = f"is Talos {tag[1]}, and {owner}talosVersion is {talos}"
            yield Problem(f"{key}.installer", image.installer, what, "leave the tag out.")


def _lost_parts(stack: StackSettings) -> Iterator[Problem]:
    """Finds settings that never reach the image, because a `schematic` or `installer` is given."""
    for node in stack.nodes_and_pools:
        pool, entry = (f"pools.{node.pool_name}.image", node.pool.image), node.entry.image
        levels = [(f"{node.key}.image", entry)] if entry.model_fields_set else []
        levels = levels if entry.schematic or entry.installer else [pool, *levels]
        (owner, whole), *_ = levels
        for key, image in levels if whole.schematic else ():
            for part, field in _BUILT_IN.items():
                if getattr(image, field):
                    what = f"would be lost, since {owner}.schematic is taken as it is"
                    yield Problem(f"{key}.{part}", NO_VALUE, what, "keep one of the two.")
        for key, image in levels if whole.installer else ():
            for part, field in _BUILT_IN.items():
                if getattr(image, field):
                    what = f"reaches only the boot image, since {owner}.installer is given"
                    fix = "build it into your installer too."
                    yield Problem(f"{key}.{part}", NO_VALUE, what, fix, warning=True)


def _unfit_images(stack: StackSettings) -> Iterator[Problem]:
    needed = {name: key for key, need in stack.needs.items() for name in need.extensions}
    for node in stack.nodes_and_pools:
        image = stack.image_of(node)
        for name, addon in needed.items():
            if image.extensions is None:
                what = f"is not made by the stack, and addons.{addon} needs the extension {name}"
                fix = "make sure that the image holds it."
                yield Problem(node.image_key(), NO_VALUE, what, fix, warning=True)
            elif name not in image.extensions:
                what = f"lacks the extension {name}, which addons.{addon} needs"
                fix = f"add siderolabs/{name} to its officialExtensions."
                yield Problem(node.image_key("schematic"), NO_VALUE, what, fix)
        if dig(image.schematic, "overlay") and image.arch != "arm64":
            what = "does not go with an overlay, since every board is arm64"
            yield Problem(node.image_key("arch"), image.arch, what, "remove it.")
        if dig(image.schematic, "overlay") and image.secure_boot:
            what = "does not go with an overlay, since the factory signs no board's image"
            yield Problem(node.image_key("secureBoot"), True, what, "remove it.")


def _tpm_without_secure_boot(stack: StackSettings) -> Iterator[Problem]:
    if stack.cluster.disk_encryption != "tpm":
        return
    unsigned = [node for node in stack.nodes_and_pools if not stack.image_of(node).secure_boot]
    if pools := ", ".join(dict.fromkeys(f"pools.{node.pool_name}" for node in unsigned)):
        fix = "use `true`."
        if stack.site.boots_any_image:
            fix = f"set `image: {{secureBoot: true}}` on {pools}, or use `true`, which needs none."
        yield Problem("cluster.diskEncryption", "tpm", "cannot work without Secure Boot", fix)


def _not_for_this_site(stack: StackSettings) -> Iterator[Problem]:
    if stack.site.boots_any_image:
        return
    for key, image, _ in _image_settings(stack):
        parts = {"overlay": image.overlay, "secureBoot": image.secure_boot}
        for part, value in (parts | {"platform": image.platform}).items():
            if value:
                yield Problem(f"{key}.{part}", NO_VALUE, "is only for own machines", "remove it.")
    for node in stack.nodes_and_pools:
        actual = stack.site.architecture(node)
        if (asked := node.image.arch) and asked != actual:
            what = f"does not fit the pool's plan, which is {actual}"
            yield Problem(node.image_key("arch"), asked, what, "remove it, or change the plan.")


IMAGE_RULES: tuple[Rule, ...] = (
    _unknown_parts,
    _installer_tags,
    _lost_parts,
    _unfit_images,
    _tpm_without_secure_boot,
    _not_for_this_site,
)
