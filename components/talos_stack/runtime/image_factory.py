"""The Image Factory, which serves an image only once it has been sent the schematic."""

import hashlib

import pulumi
import pulumiverse_talos as talos

from talos_stack.common.documents import dump
from talos_stack.runtime.component import part
from talos_stack.settings.images import TalosImage


class ImageFactory:
    def __init__(self, opts: pulumi.ResourceOptions) -> None:
        self._opts = opts
        self._registered: dict[str, talos.imagefactory.Schematic] = {}

    def register(self, image: TalosImage) -> list[pulumi.Resource]:
        """Returns the resources to wait for. There are none if the user gave only an ID."""
        if image.schematic is None:
            return []
        if image.schematic_id not in self._registered:
            text = dump(image.schematic)
            # Named by its content: updated in place, a resource would keep the old schematic's ID.
            name = part(self._opts, f"schematic-{hashlib.sha256(text.encode()).hexdigest()[:8]}")
            resource = talos.imagefactory.Schematic(name, schematic=text, opts=self._opts)
            resource.id.apply(lambda answered: _check_id(image, answered))
            self._registered[image.schematic_id] = resource
        return [self._registered[image.schematic_id]]

    def once_served(self, image: TalosImage, url: str) -> pulumi.Output[str]:
        """One of the image's URLs, for a resource that must wait until it works."""
        self.register(image)
        resource = self._registered.get(image.schematic_id)
        return resource.id.apply(lambda _: url) if resource else pulumi.Output.from_input(url)


def _check_id(image: TalosImage, answered: str) -> None:
    if answered != image.schematic_id:
        pulumi.log.warn(
            f"The Image Factory gave the ID {answered} to the schematic that the stack knows as "
            f"{image.schematic_id}.\n    Fix: write `image: {{schematic: {answered}}}` instead."
        )
