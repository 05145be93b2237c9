"""The whole platform as a plain value: each add-on's steps, and the routes to them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

from talos_stack.addons.base import Addon
from talos_stack.addons.install import Install, Manifests, Object, Release, Secrets, Step
from talos_stack.addons.overlaps import overlap
from talos_stack.addons.routes import SSO, route
from talos_stack.common.documents import Document, dump, merge, without_empty
from talos_stack.common.manifests import Ref, manifest, pod_security_labels
from talos_stack.references import Reference, resolve
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings, setting_of


class Route(NamedTuple):
    document: Document
    after: tuple[str, ...]
    """The add-ons that the route waits for."""


class PlatformRendering:
    def __init__(self, stack: StackSettings) -> None:
        self.stack = stack
        self.installs: dict[str, Install] = {
            key: cast(Addon, stack.platform[key]).install(stack) for key in stack.install_order
        }

    @property
    def steps(self) -> list[Step]:
        return [step for install in self.installs.values() for step in install.steps]

    @property
    def routes(self) -> Iterator[Route]:
        """Routes are separate from the add-ons, so that no add-on has to wait for the Gateway."""
        for key, install in self.installs.items():
            for wanted in self.stack.needs[key].endpoints:
                if endpoint := self.stack.endpoints.get(wanted.name):
                    after = (key, "gateway", *([SSO.name] if endpoint.protected else ()))
                    for document in install.routes or [route(self.stack, endpoint)]:
                        yield Route(document, after)

    def objects(self) -> Iterator[Document]:
        """Every object except those of charts and release manifests."""
        yield from (document for _, document in self.own_objects())
        for step in self.steps:
            yield from step.objects if isinstance(step, Manifests) else ()

    def overlaps(self) -> Iterator[Problem]:
        entries = [step for step in self.steps if isinstance(step, Manifests)]
        own = self.own_objects() if entries else ()
        ours = {Ref.of(document).identity: (document, maker) for maker, document in own}
        for entry in entries:
            for document in entry.objects:
                ref = Ref.of(document)
                if own_object := ours.get(ref.within(entry.namespace).identity) or ours.get(
                    ref.identity
                ):
                    yield from overlap(entry.name, document, *own_object)

    def own_objects(self) -> Iterator[tuple[str, Document]]:
        """Each object that the stack itself makes, with the setting that causes it."""
        for name, level in self.stack.namespaces.items():
            labels = pod_security_labels(level)
            yield "the stack", manifest(Ref("v1", "Namespace", name), labels=labels)
        for key, install in self.installs.items():
            for step in install.steps:
                if isinstance(step, Object):
                    yield setting_of(key), step.document
                elif isinstance(step, Secrets):
                    for path in step.data:
                        ref = Ref("v1", "Secret", *reversed(path.split("/")))
                        fields = without_empty(stringData=step.contents(path), type=step.type)
                        yield setting_of(key), manifest(ref, **fields)
        yield from ((setting_of(route.after[0]), route.document) for route in self.routes)

    def files(self, resolved: Mapping[Reference, Any]) -> dict[str, str]:
        """The text of each release's values and of each object, by its path."""
        files = {}
        for release in (step for step in self.steps if isinstance(step, Release)):
            chart, values = release.chart, merge(release.values, release.overrides)
            origin = " ".join(filter(None, (chart.repository, chart.name, chart.version)))
            path = f"releases/{release.namespace}/{release.name}.yaml"
            files[path] = f"# {origin}\n{dump(resolve(values, resolved))}"
        objects: dict[str, Document] = {}
        for document in self.objects():
            ref = Ref.of(document)
            path = f"objects/{ref.namespace or '_cluster'}/{ref.kind}.{ref.name}.yaml"
            # A user's manifest may amend an object of the stack's.
            objects[path] = merge(objects.get(path, {}), resolve(document, resolved))
        return files | {path: dump(document) for path, document in objects.items()}
