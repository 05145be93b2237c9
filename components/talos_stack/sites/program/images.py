"""The images from which a program's own machines boot."""

import pulumi

from talos_stack.runtime.component import Component
from talos_stack.runtime.image_factory import ImageFactory
from talos_stack.runtime.spec import ClusterSpec
from talos_stack.settings.problems import suggest


class BootImages(Component):
    """Has the Image Factory serve each node's image, before there is a `Cluster`."""

    def __init__(
        self, name: str, settings: ClusterSpec, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("talos-stack:talos:BootImages", name, opts)
        stack, self._factory = settings.stack, ImageFactory(self.after())
        self._images = {node.name: stack.image_of(node) for node in stack.nodes}
        for image in self._images.values():
            self._factory.register(image)
        self.register_outputs({})

    def url(self, node: str, format: str = "iso") -> pulumi.Output[str]:
        """`format` is the file's extension at the Image Factory, such as `qcow2` or `raw.xz`."""
        if node not in self._images:
            raise pulumi.RunError(f"No pool has a node {node}. Fix: {suggest(node, self._images)}")
        image = self._images[node]
        return self._factory.once_served(image, image.download(format))
