"""A new stack file and, where there is none, the Pulumi project around it."""

import json
import re
import sys
from collections.abc import Mapping
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from string import Template

from talos_stack.cli.scaffold.renovate import rules
from talos_stack.common.errors import StackError
from talos_stack.settings import stack_file
from talos_stack.settings.reference import json_schema
from talos_stack.settings.registry import SITES

SCHEMA = "stack.schema.json"
# The workflows' files, by their paths in `.github`. `make docs` copies this repository's own.
WORKFLOW = (
    "actions/setup/action.yml",
    "scripts/comment",
    "workflows/cluster.yml",
    "workflows/main.yml",
    "workflows/pull-request.yml",
    "workflows/stacks.yml",
)


def create(folder: Path, name: str, site: str) -> list[Path]:
    """Writes a new stack's files without overwriting any, and returns those that it wrote."""
    require_new(folder, name)
    # Each new stack's example addresses differ from those of the stacks before it.
    number = 10 + len(stack_file.stacks_in(folder)) % 240
    package = files(SITES[site].__module__.rpartition(".")[0])
    own = package / "scaffold.yaml"
    if not own.is_file():
        raise StackError(f"The site {site} has no scaffold.yaml. Fix: write the file yourself.")
    parts = (files(__name__) / "head.yaml", own, files(__name__) / "tail.yaml")
    template = Template("".join(part.read_text() for part in parts))
    text = template.safe_substitute(name=name, number=number)
    program = package / "main.txt"
    main = program.read_text() if program.is_file() else None
    is_new = not (folder / "Pulumi.yaml").exists()
    others = _workflows(folder) | _renovate(folder) if is_new else {}
    return write(folder, name, text, others, SITES[site].extra, main)


def require_new(folder: Path, name: str) -> None:
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,28}[a-z0-9])?", name):
        fix = "use up to 30 lower-case letters, digits and inner hyphens, a letter first."
        raise StackError(f"{name!r} cannot name a stack. Fix: {fix}")
    path = stack_file.path_of(name, folder)
    if path.exists():
        raise StackError(f"{path.name} exists. Choose another name, or delete it first.")


def write(
    folder: Path,
    name: str,
    text: str,
    others: Mapping[str, str],
    extra: str | None = None,
    main: str | None = None,
) -> list[Path]:
    """Writes the stack file, the other files and the project's, where they do not exist."""
    contents = {stack_file.path_of(name, folder).name: text, **others, SCHEMA: schema_text()}
    if not (folder / "Pulumi.yaml").exists():
        contents |= _project(folder, extra, main)
    missing = {
        folder / file: content for file, content in contents.items() if not (folder / file).exists()
    }
    for file in missing:
        file.parent.mkdir(parents=True, exist_ok=True)
    for file, content in missing.items():
        file.write_text(content, encoding="utf-8")
    return list(missing)


def schema_text() -> str:
    return json.dumps(json_schema(), indent=1) + "\n"


def renovate_text() -> str:
    return json.dumps(rules(), indent=2) + "\n"


def _workflows(folder: Path) -> dict[str, str]:
    """All of the workflows' files or none, since they call each other."""
    source = files(__name__) / "github"
    contents = {f".github/{file}": (source / file).read_text() for file in WORKFLOW}
    return {} if any((folder / file).exists() for file in contents) else contents


def _renovate(folder: Path) -> dict[str, str]:
    """Renovate reads only the first file of rules that it finds, which would be ours."""
    has_own = any(folder.glob("*renovate*")) or any(folder.glob(".git*/renovate.json*"))
    return {} if has_own else {"renovate.json": renovate_text()}


def _project(folder: Path, extra: str | None, main: str | None) -> dict[str, str]:
    if (folder / "__main__.py").exists():
        raise StackError("This folder has a __main__.py of its own. Run this in an empty one.")
    environment, here = Path(sys.prefix).resolve(), folder.resolve()
    runtime = "python"
    if environment.is_relative_to(here):
        inside = json.dumps(str(environment.relative_to(here)))
        runtime = f"{{name: python, options: {{virtualenv: {inside}}}}}"
    extras = f"{extra},rehearsal" if extra else "rehearsal"
    return {
        "Pulumi.yaml": f"name: talos-stack\nruntime: {runtime}\n",
        "__main__.py": main or (files(__name__) / "main.txt").read_text(),
        "requirements.txt": f"{_requirement(extras)}\n",
        ".gitignore": ".venv/\n__pycache__/\n*.snap.age\nkubeconfig\nsecrets.yaml\ntalosconfig\n",
    }


def _requirement(extras: str) -> str:
    """Names the source of this installation. The bare name would fetch another package, or none."""
    origin = json.loads(distribution("talos-stack").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        # pip before version 24 requires a host in a file URL.
        url = origin["url"].replace("file:///", "file://localhost/")
        return f"talos-stack[{extras}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"
    if "url" in origin:
        return f"talos-stack[{extras}] @ {origin['url']}"
    return f"# Name talos-stack's wheel or git URL here, as `talos-stack[{extras}] @ URL`."
