"""Files and folders that a stack file names. A path starts from the stack file's folder."""

from pathlib import Path

from talos_stack.settings.problems import Invalid, nearest
from talos_stack.settings.yaml_reading import Typed


def existing_path(given: object) -> Path:
    if not isinstance(given, str | Path) or not (text := str(given).strip()).isprintable():
        raise Invalid("is not a path", "write it as in ./apps.")
    if not text or "://" in text:
        raise Invalid("is not a local path", "save the file beside the stack file, and name it.")
    folder = given.file.parent if isinstance(given, Typed) else Path()
    path = folder / path_in(text)
    if len(text) > 255 or not path.exists():
        meant = nearest(path.name, (sibling.name for sibling in path.parent.glob("[!.]*")))
        fix = f"did you mean `{meant}`?" if meant else "give its path from the stack file's folder."
        raise Invalid("does not exist", fix)
    return path


def path_in(text: str) -> str:
    return text.strip().removeprefix("@").strip().replace("\\", "/")


def files_in(path: Path) -> list[Path]:
    """Returns the file itself or, for a folder, all files below it that are not hidden."""
    paths = sorted(path.rglob("*")) if path.is_dir() else [path]
    visible = (
        file for file in paths if "/." not in f"/{file.relative_to(path)}".removesuffix("/.")
    )
    return [file for file in visible if file.is_file()]
