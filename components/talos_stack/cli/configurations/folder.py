"""Finds the whole configurations in a folder, and the nodes that they are for."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from talos_stack.cli.configurations.links import address_in
from talos_stack.cli.configurations.original import Original
from talos_stack.cli.stack_writing.reading import documents_in, read_text, refusal
from talos_stack.common.documents import dig
from talos_stack.common.errors import StackError
from talos_stack.settings.pools import MOST_NODES
from talos_stack.settings.problems import NO_VALUE, join_names, suggest

TOPF = (
    "topf builds each configuration from patches, and the import needs them whole. Fix: run "
    "`topf render --output DIR` and import that folder, or ask the running cluster with "
    "`talos-stack import --talosconfig FILE -s STACK`."
)
# Where topf, talhelper, talm and `talos-stack render` put their files.
_SUBFOLDERS = ("output", "clusterconfig", "nodes")
_FOR_A_ROLE = ("controlplane", "worker")
_TALM_ADDRESS = re.compile(r'# talm:.*\bnodes=\["([^"]+)"\]')


def originals_in(folder: Path) -> list[Original]:
    """Each whole configuration, with the node's name and address where the file tells them."""
    for place in (folder, *(folder / name for name in _SUBFOLDERS)):
        files = sorted(file for file in place.glob("*.y*ml") if file.is_file())
        if len(files) > 2 * MOST_NODES:
            what, fix = f"has {len(files):,} files", f"import at most {MOST_NODES:,} nodes."
            raise refusal("FOLDER", str(place), what, fix)
        if found := [original for file in files for original in _originals_of(file)]:
            return found
    return []


def nodes_in(
    folder: Path, addresses: Mapping[str, str], ask: Callable[[str], str] | None
) -> list[Original]:
    """`addresses` are by `NAME`, or by `FILE:NAME` for a file that serves several nodes."""
    if not (originals := originals_in(folder)):
        raise StackError(_nothing_found(folder))
    _check_names(originals, addresses)
    has_named = any(original.hostname for original in originals)
    nodes = []
    for original in originals:
        stem = Path(original.source).stem
        name = original.hostname or stem
        sharing = {
            key.partition(":")[2]: at for key, at in addresses.items() if key.startswith(f"{stem}:")
        }
        address = _given(addresses, original) or original.address or address_in(original.outline)
        if sharing and not original.hostname:
            nodes += [replace(original, name=name, address=at) for name, at in sharing.items()]
        elif address or not (has_named and stem in _FOR_A_ROLE and not original.hostname):
            typed = ask(name) if ask and not address else ""
            nodes.append(
                replace(original, name=name, address=address or typed, was_asked_for=bool(typed))
            )
    if missing := [node for node in nodes if not node.address]:
        raise StackError(_request_for(missing))
    return nodes


def _originals_of(file: Path) -> Iterator[Original]:
    text = read_text(file, "FOLDER")
    if not re.search(r"""machine\W{0,2}:""", text):
        return
    if re.search(r"(?m)^sops:", text):
        fix = "decrypt the configurations into a folder in memory, or use --talosconfig."
        raise refusal(file.name, NO_VALUE, "is encrypted by SOPS", fix)
    documents = [each for each in documents_in(text, file.name) if isinstance(each, dict)]
    answers = [each for each in documents if dig(each, "metadata.id") == "v1alpha1"]
    # `talosctl get machineconfig -o yaml` wraps each node's configuration in a resource.
    for answer in answers:
        spec = answer.get("spec")
        inner = documents_in(spec, file.name) if isinstance(spec, str) else [spec]
        yield from _if_whole(file, inner, str(answer.get("node") or ""))
    if not answers:
        told = _TALM_ADDRESS.search(text)
        yield from _if_whole(file, documents, told[1] if told else "")


def _if_whole(file: Path, documents: list[Any], address: str) -> Iterator[Original]:
    if any(dig(document, "machine.type") for document in documents):
        original = Original(str(file), documents, address=address)
        fields = ("machine.kubelet.image", "cluster.controlPlane.endpoint")
        yield from [original] if all(map(original.get, fields)) else ()


def _keys_of(original: Original) -> tuple[str, ...]:
    return original.hostname, original.hostname.partition(".")[0], Path(original.source).stem


def _given(addresses: Mapping[str, str], original: Original) -> str | None:
    return next(filter(None, map(addresses.get, _keys_of(original))), None)


def _check_names(originals: list[Original], addresses: Mapping[str, str]) -> None:
    known = [key for original in originals for key in _keys_of(original) if key]
    for key in addresses:
        if (name := key.partition(":")[0]) not in known:
            raise refusal(
                "--address", key, "names no node or file", suggest(name, sorted({*known}))
            )


def _nothing_found(folder: Path) -> str:
    if (folder / "topf.yaml").exists():
        return TOPF
    fix = "write them as `talosctl gen config` or `talm template --full` does, and not as patches"
    if (folder / "talconfig.yaml").exists():
        fix = f"for talhelper's project, import {folder / 'talconfig.yaml'}"
    return f"{folder} holds no whole Talos configuration in a .yaml file. Fix: {fix}."


def _request_for(nodes: list[Original]) -> str:
    flags = " ".join(f"--address {node.name}=ADDRESS" for node in nodes)
    request = (
        f"The files do not tell the address of {join_names([node.name for node in nodes])}. "
        f"Fix: add `{flags}`, with an IPv4 address or a DNS name for each."
    )
    if nameless := next((node for node in nodes if not node.hostname), None):
        request += (
            " For a file with no host name, name each node that runs it, as in "
            f"`--address {nameless.name}:NAME=ADDRESS`."
        )
    return request
