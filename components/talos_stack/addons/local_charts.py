"""A release's `chart`: a published one, or a folder beside the stack file."""

import hashlib
import os
import re
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import PlainValidator

from talos_stack.pins import LocalChart
from talos_stack.settings.local_paths import existing_path, files_in
from talos_stack.settings.problems import Invalid
from talos_stack.settings.yaml_reading import unreadable
from talos_stack.yaml_parsing import compose_all, read_bytes


def _chart(given: object) -> str | LocalChart:
    text = str(given).strip()
    if isinstance(given, Path) or re.match(r"\.{0,2}[/\\]", text):
        return _local(existing_path(given))
    if isinstance(given, str) and re.fullmatch(r"oci://[\w.:-]+(/[\w.-]+)+|\w[\w.-]*", text):
        return text
    raise Invalid(
        "is not a chart",
        "write oci://HOST/PATH/NAME with no tag, the bare name beside `repository`, or ./FOLDER.",
    )


def _local(folder: Path) -> LocalChart:
    if not (folder / "Chart.yaml").is_file():
        raise Invalid("has no Chart.yaml", "name the folder that holds that file.")
    digest = hashlib.sha256()
    try:
        version = _version_in(folder / "Chart.yaml")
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
    return LocalChart(name, version, folder=folder, digest=digest.hexdigest()[:16])


def _version_in(file: Path) -> str:
    """The version as it was typed, so that 1.10 does not become 1.1."""
    header = next(compose_all(read_bytes(file)), None)
    entries = header.value if isinstance(header, yaml.MappingNode) else ()
    version = next((value for key, value in reversed(entries) if key.value == "version"), None)
    return version.value if isinstance(version, yaml.ScalarNode) else ""


ChartSource = Annotated[str | LocalChart, PlainValidator(_chart, json_schema_input_type=str)]
