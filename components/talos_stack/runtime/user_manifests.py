"""The resource for the user's own manifests."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

import pulumi

from talos_stack.common.documents import Document, dump, load_all
from talos_stack.common.manifests import CRD, Ref
from talos_stack.runtime.cluster_resources import AppliedProvider
from talos_stack.runtime.component import part
from talos_stack.runtime.dynamic import Props, Resource

if TYPE_CHECKING:
    from talos_stack.addons.install import Manifests as Step
    from talos_stack.runtime.resolver import Resolver


class ManifestsProvider(AppliedProvider):
    ignored = ("files", "attempted", "moved")
    manager = "talos-stack-manifests"

    def documents(self, props: Props) -> list[Document]:
        from talos_stack.addons.manifest_files import objects_in

        read = (document for file in props["files"] for document in objects_in(Path(file)))
        definitions = [document for document in read if document["kind"] == CRD]
        return definitions + [load_all(props["texts"][name])[0] for name in props["order"]]

    def owner(self, name: str) -> str:
        return name

    def setting(self, name: str) -> str:
        return f"manifests.{name}"


class Manifests(Resource, name="Manifests", provider=ManifestsProvider):
    """Each object is an input, so a preview shows what changes. Of a CRD only a digest is kept."""

    def __init__(
        self,
        step: "Step",
        resolver: "Resolver",
        kubeconfig: pulumi.Output[str],
        opts: pulumi.ResourceOptions,
        once: bool,
        attempt: Props,
    ) -> None:
        texts, definitions = {}, {}
        for document in step.objects:
            ref = Ref.of(document)
            if ref.kind == CRD:
                definitions[ref.name] = hashlib.sha256(dump(document).encode()).hexdigest()[:16]
                continue
            # Objects are passed as text, since Pulumi would turn integers into floats.
            text = resolver.resolve(document).apply(dump)
            if ref.kind == "Secret":
                text = pulumi.Output.secret(text)
            texts[f"{ref} ({ref.api_version})"] = text
        props = {
            "name": step.name,
            "namespace": step.namespace,
            "texts": texts,
            "order": list(texts),
            "definitions": definitions,
            "files": step.files if definitions else [],
            "complete": True,
            "once": once,
            "kubeconfig": kubeconfig,
            "timeout": step.timeout,
        }
        super().__init__(part(opts, step.name), props | attempt, opts)
