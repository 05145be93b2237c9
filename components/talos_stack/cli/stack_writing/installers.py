"""An installer image as the `image` setting that names the same one."""

import re

from talos_stack.common.documents import Document, without_empty
from talos_stack.settings.images import FACTORY

_FROM_FACTORY = re.compile(
    rf"{re.escape(FACTORY)}/((?P<platform>[\w-]+)-)?installer(?P<secure>-secureboot)?"
    r"/(?P<id>[0-9a-f]{64})"
)


def image_setting(untagged: str) -> Document:
    """It has a `schematic` for the public Image Factory's images, and else an `installer`."""
    if not (parts := _FROM_FACTORY.fullmatch(untagged)):
        return without_empty(installer=untagged, secureBoot="secureboot" in untagged or None)
    return without_empty(
        schematic=parts["id"],
        platform=None if parts["platform"] == "metal" else parts["platform"],
        secureBoot=bool(parts["secure"]) or None,
    )
