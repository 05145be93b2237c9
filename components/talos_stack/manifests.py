"""The resource for the user's own manifests. State names its provider, so it stays here."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

import pulumi

from talos_stack.component import part
from talos_stack.documents import dump, load_all
from talos_stack.dynamic import Props, Resource
from talos_stack.kubernetes.manifests import Ref
from talos_stack.kubernetes.providers import BundleProvider, connected, installed_in

if TYPE_CHECKING:
    from talos_stack.addons.install import Manifests as Step
    from talos_stack.resolver import Resolver

_CRD = "CustomResourceDefinition"


class ManifestsProvider(BundleProvider):
    ignored = ("files",)

    def converge(self, olds: Props | None, news: Props) -> Props:
        from talos_stack.addons.manifest_files import objects_in
        from talos_stack.kubernetes import own_objects

        if olds and news["once"]:
            return {"objects": olds["objects"]}
        read = (one for file in news["files"] for one in objects_in(Path(file)))
        objects = [one for one in read if one["kind"] == _CRD]
        objects += (load_all(news["texts"][name])[0] for name in news["order"])
        name, seconds = news["name"], news["timeout"]
        with connected(news) as api:
            applied = own_objects.apply(api, name, objects, news["namespace"], seconds)
            own_objects.prune(api, name, installed_in(olds), applied, seconds)
        return {"objects": [" ".join(ref) for ref in applied.values()]}

    def remove(self, props: Props) -> None:
        from talos_stack.kubernetes import own_objects

        fix = f"put manifests.{props['name']} back, run `pulumi up`, and then remove it again"
        with connected(props, if_revoked=fix) as api:
            own_objects.prune(api, props["name"], installed_in(props), (), props["timeout"])


class Manifests(Resource, name="Manifests", provider=ManifestsProvider):
    """Each object is an input, so a preview shows what changes. Of a CRD only a digest is kept."""

    def __init__(
        self,
        step: "Step",
        resolver: "Resolver",
        kubeconfig: pulumi.Output[str],
        opts: pulumi.ResourceOptions,
        once: bool,
    ) -> None:
        texts, definitions = {}, {}
        for document in step.objects:
            ref = Ref.of(document)
            if ref.kind == _CRD:
                definitions[ref.name] = hashlib.sha256(dump(document).encode()).hexdigest()[:16]
                continue
            # As text, since Pulumi would turn whole numbers into fractions.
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
        super().__init__(part(opts, step.name), props, opts)
