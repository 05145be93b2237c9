"""A release's `chart`: a published one, or a folder beside the stack file."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import PlainValidator

from talos_stack.common.yaml_parsing import compose_all, read_bytes
from talos_stack.settings.local_paths import existing_path, files_in
from talos_stack.settings.pins import LocalChart
from talos_stack.settings.problems import Invalid, join_names
from talos_stack.settings.yaml_reading import unreadable


def _chart(given: object) -> str | LocalChart:
    text = str(given).strip()
    if isinstance(given, Path) or re.match(r"\.{0,2}[/\\]", text):
        return _local_chart(existing_path(given))
    if isinstance(given, str) and re.fullmatch(r"oci://[\w.:-]+(/[\w.-]+)+|\w[\w.-]*", text):
        return text
    raise Invalid(
        "is not a chart",
        "write oci://HOST/PATH/NAME with no tag, the bare name beside `repository`, or ./FOLDER.",
    )


def _local_chart(folder: Path) -> LocalChart:
    if not (folder / "Chart.yaml").is_file():
        raise Invalid("has no Chart.yaml", "name the folder that holds that file.")
    digest = hashlib.sha256()
    try:
        header = next(compose_all(read_bytes(folder / "Chart.yaml")), None)
        version, missing = _text(header, "version"), _missing_dependencies(header, folder)
        for file in files_in(folder):
            digest.update(f"{file.relative_to(folder)}\0".encode())
            # Git may change the ends of lines from one checkout to the next.
            digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    except (yaml.YAMLError, OSError) as error:
        invalid = unreadable(error)
        raise Invalid(
            f"has a Chart.yaml or another file that {invalid.what}", invalid.fix
        ) from None
    if not version:
        raise Invalid("has a Chart.yaml with no version", "add `version: 0.1.0` to it.")
    name = f"./{os.path.relpath(folder)}"
    if missing:
        raise Invalid(
            f"depends on {join_names(missing)}, which its charts/ folder lacks",
            f"run `helm dependency build {name}`.",
        )
    return LocalChart(
        name, version, folder=folder, digest=digest.hexdigest()[:16], own_name=_text(header, "name")
    )


def _field(mapping: yaml.Node | None, name: str) -> yaml.Node | None:
    entries = mapping.value if isinstance(mapping, yaml.MappingNode) else ()
    return next((value for key, value in reversed(entries) if key.value == name), None)


def _text(mapping: yaml.Node | None, name: str) -> str:
    """A field's text as it was typed, so that the version 1.10 does not become 1.1."""
    value = _field(mapping, name)
    return str(value.value) if isinstance(value, yaml.ScalarNode) else ""


def _missing_dependencies(header: yaml.Node | None, folder: Path) -> list[str]:
    """Helm goes by the name in each subchart's own Chart.yaml, whatever its folder is called."""
    listed = _field(header, "dependencies")
    if not isinstance(listed, yaml.SequenceNode):
        return []
    present = {
        _text(next(compose_all(read_bytes(file)), None), "name")
        for file in folder.glob("charts/*/Chart.yaml")
    }
    present |= set(map(_name_in_archive, folder.glob("charts/*.tgz")))
    return sorted({_text(dependency, "name") for dependency in listed.value} - present - {""})


def _name_in_archive(path: Path) -> str:
    """`helm package` puts every file into a folder of the chart's name."""
    import tarfile  # Imported late, so that stacks with no such chart start faster.

    with suppress(tarfile.TarError, EOFError), tarfile.open(path) as archive:
        if first := archive.next():
            return first.name.partition("/")[0]
    return ""


ChartSource = Annotated[str | LocalChart, PlainValidator(_chart, json_schema_input_type=str)]
