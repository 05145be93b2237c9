"""Audits of the nodes, and of the client configurations that reach them."""

from collections.abc import Iterator

from talos_stack.common.documents import Document, dig
from talos_stack.rehearsal.lab import Lab
from talos_stack.rehearsal.talos import factory
from talos_stack.rehearsal.talos.configuration import Image
from talos_stack.settings.pools import Node


def defects(lab: Lab, _: Document) -> Iterator[str]:
    for machine in lab.fleet.machines:
        faults = [
            *machine.defects,
            *(f"its firewall blocks {flow}" for flow in lab.fleet.lockouts(machine)),
            *(f"{pod} does not start: {reason}" for pod, reason in machine.crashes.items()),
        ]
        if machine.persistent and not machine.persistent.means_the_same_as(machine.config):
            faults.append("it would boot with another configuration than it runs")
        yield from (f"{machine.label}: {defect}" for defect in faults)
    # A warning counts as a defect only if none of the user's patches can have caused it.
    stack = lab.project.settings()
    unpatched = {node.name for node in stack.nodes if not stack.patches_of(node)}
    for machine in lab.fleet.machines:
        if machine.configuration and machine.name in unpatched:
            yield from (f"{machine.label}: {warning}" for warning in machine.config.warnings)


def images(lab: Lab, outputs: Document) -> Iterator[str]:
    stack = lab.project.settings()
    cluster, wanted = stack.cluster, {node.name: node for node in stack.nodes}
    nodes = {node["metadata"]["name"]: node for node in lab.cluster.every("v1", "Node")}
    if nodes.keys() - lab.site.unlisted_nodes() != outputs["nodes"].keys():
        yield f"Kubernetes has the nodes {sorted(nodes)}, not {sorted(outputs['nodes'])}"
    for name, address in outputs["nodes"].items():
        machine, node = lab.fleet.at(address), nodes.get(name)
        if machine is None or not machine.works or node is None:
            yield f"{name} is not running at {address}"
            continue
        if node["status"]["conditions"][0]["status"] != "True" or dig(node, "spec.unschedulable"):
            yield f"{name} is not ready for pods"
        installer = machine.config.get("machine.install.image")
        if machine.image != Image.of_installer(installer, str(stack.talos_of(wanted[name]))):
            yield f"{name} runs {machine.image}, and is configured for {installer}"
        if machine.config.kubernetes_version != str(cluster.kubernetes_version):
            yield f"{name} runs Kubernetes {machine.config.kubernetes_version}"
        faults = _image_faults(lab, wanted[name], machine.image, installer)
        yield from (f"{name} {fault}" for fault in faults)


def _image_faults(lab: Lab, node: Node, image: Image, installer: str) -> Iterator[str]:
    """Compares the image with the user's settings, not with what the program derived."""
    stack, wanted = lab.project.settings(), node.image
    if own := stack.patched_value(node, "machine.install.image") or wanted.installer:
        if installer not in (own, f"{own}:{stack.talos_of(node)}"):
            yield f"has the installer {installer}, not {own}"
        return
    if image.version != str(stack.talos_of(node)):
        yield f"runs Talos {image.version}"
    if image.secure_boot != wanted.secure_boot:
        yield f"has an image that is {'' if image.secure_boot else 'not '}for Secure Boot"
    if wanted.platform not in (None, "metal") and f"/{wanted.platform}-installer" not in installer:
        yield f"has an image that is not for {wanted.platform}"
    if given := wanted.schematic:
        if image.schematic != (given if isinstance(given, str) else factory.schematic_id(given)):
            yield f"has the schematic {image.schematic}, which is not the one that it was given"
        return
    schematic = lab.fleet.schematics.get(image.schematic or "")
    built_in = dig(schematic, "customization.systemExtensions.officialExtensions", ())
    for extension in (*stack.extensions, *wanted.extensions):
        if f"siderolabs/{extension}" not in built_in:
            yield f"lacks the extension {extension}"
    for argument in (*stack.cluster.kernel_args, *wanted.kernel_args):
        if argument not in dig(schematic, "customization.extraKernelArgs", ()):
            yield f"lacks the kernel argument {argument}"
    if dig(schematic, "overlay.name") != (wanted.overlay and wanted.overlay.name):
        yield f"has the overlay {dig(schematic, 'overlay.name')}"


def clients(lab: Lab, outputs: Document) -> Iterator[str]:
    with lab.workspace.files(kube=outputs["kubeconfig"], talos=outputs["talosconfig"]) as folder:
        for command in (
            ("kubectl", "get", "nodes", f"--kubeconfig={folder / 'kube'}"),
            ("talosctl", "etcd", "members", f"--talosconfig={folder / 'talos'}"),
        ):
            if (done := lab.run(*command)).returncode:
                yield f"`{' '.join(command[:3])}` failed: {done.stderr.strip()}"
