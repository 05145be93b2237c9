"""The user's own patches, with templates, variables and encrypted values resolved."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from talos_stack.cli.stack_writing.patch import Patch
from talos_stack.cli.stack_writing.reading import documents_in, read_text, refusal
from talos_stack.cli.talhelper import templates
from talos_stack.cli.talhelper.json_patches import as_merges
from talos_stack.cli.talhelper.project import Project, is_encrypted
from talos_stack.cli.talhelper.secrets import Source
from talos_stack.common.documents import dig, texts_in
from talos_stack.settings.problems import NO_VALUE

_BY_HAND = "Decrypt it, and add it to `patches` with ${secret:NAME} for each secret."


def rendered(project: Project, text: str, fields: Mapping[str, Any], key: str) -> str | None:
    try:
        result = templates.render(text, fields)
    except templates.Unsupported as action:
        project.leave_out(key, f"its template {action} cannot be evaluated. Write out its value.")
        return None
    if result != text:
        project.note(f"{key}: its template was evaluated once, and will not follow later edits.")
    return result


def read(
    project: Project, given: str, fields: Mapping[str, Any], substitute: bool = True
) -> Iterator[Patch]:
    file = project.file(given) if given.startswith("@") else None
    key = given[1:] if file else f"the patch that starts `{' '.join(given.split())[:40]}`"
    text = rendered(project, read_text(file, "patches") if file else given, fields, key)
    if text is None:
        return
    if file and is_encrypted(text):
        yield from _encrypted(project, file, documents_in(text, key), key)
        return
    if file and substitute:
        text = project.variables.substitute(text, key)
    documents = documents_in(text, key)
    if len(documents) == 1 and isinstance(documents[0], list):
        yield from _converted(project, documents[0], key)
    elif not all(isinstance(document, dict) for document in documents):
        raise refusal(key, NO_VALUE, "is not a patch", 'write a mapping, or "@file" for a file.')
    elif (
        clear := [_with_clear_names(project, document, key) for document in documents]
    ) != documents:
        yield Patch.of(_name(documents, file), *clear)
    elif documents:
        yield Patch(text, _name(documents, file), documents, file)


def _name(documents: list[Any], file: Path | None = None) -> str:
    if file:
        return file.name.partition(".")[0] or "patch"
    first = documents[0]
    section = first.get("machine") or first.get("cluster")
    topic = first.get("kind") or (next(iter(section)) if isinstance(section, dict) else "patch")
    return "-".join(re.findall(r"[A-Z]*[a-z0-9]+", str(topic))).lower().removesuffix("-config")


def _converted(project: Project, operations: list[Any], key: str) -> Iterator[Patch]:
    for operation in operations:
        if (merges := as_merges(operation)) is None:
            what = f"{key}, `{dig(operation, 'op')} {dig(operation, 'path')}`"
            project.leave_out(what, "no merge patch does the same. Write one for the result.")
        else:
            project.note("JSON patches became merge patches, where `add` keeps what is there.")
            yield from (Patch.of(_name([merge]), merge) for merge in merges)


def _is_comment(item: Any) -> bool:
    """sops keeps a comment inside a list as an item of its own."""
    return isinstance(item, str) and item.endswith("type:comment]")


def _encrypted(project: Project, file: Path, documents: list[Any], key: str) -> Iterator[Patch]:
    first = documents[0]
    if len(documents) > 1 or not isinstance(first, dict):
        project.leave_out(key, f"it is encrypted and has several documents. {_BY_HAND}")
        return
    document = {name: value for name, value in first.items() if name != "sops"}
    has_numbers = any(re.search(r"type:(int|float|bool)\]", text) for text in texts_in(document))
    if has_numbers or "ENC[" in f"{document.get('kind')}{document.get('name')}":
        project.leave_out(key, f"its kind, or a value that is not text, is encrypted. {_BY_HAND}")
        return

    def marked(value: Any, path: tuple[str | int, ...]) -> Any:
        if isinstance(value, dict):
            return {name: marked(inner, (*path, name)) for name, inner in value.items()}
        if isinstance(value, list):
            items = ((index, item) for index, item in enumerate(value) if not _is_comment(item))
            return [marked(inner, (*path, index)) for index, inner in items]
        if not str(value).startswith("ENC["):
            return value
        last = next(step for step in reversed(path) if isinstance(step, str))
        return project.secrets.mark(f"{_name([], file)}-{last}", Source(file, path))

    yield Patch.of(_name([], file), marked(document, ()))


def _with_clear_names(project: Project, document: dict[str, Any], key: str) -> dict[str, Any]:
    """A patch can take a secret neither in its keys nor in the name of a document."""
    name = project.secrets.reveal(document.get("name"), f"a document's name in {key}")
    return dict(_with_clear_keys(project, document, key)) | ({"name": name} if name else {})


def _with_clear_keys(project: Project, value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {
            project.secrets.reveal(name, f"a key in {key}"): _with_clear_keys(project, inner, key)
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [_with_clear_keys(project, inner, key) for inner in value]
    return value
