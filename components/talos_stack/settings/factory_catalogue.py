"""The extensions and overlays that the Image Factory offers."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files

from talos_stack.common.documents import Document, load_all
from talos_stack.settings.problems import Problem, nearest
from talos_stack.settings.values import Version


@cache
def _catalogue() -> Document:
    return load_all(files(__package__).joinpath("factory_catalogue.yaml").read_text())[0]


def _first_versions(lists: Mapping[str, str]) -> dict[str, Version]:
    return {name: Version.parse(first) for first, names in lists.items() for name in names.split()}


@cache
def _extensions() -> dict[str, Version]:
    return _first_versions(_catalogue()["extensions"])


@cache
def _overlays() -> dict[str, Version]:
    by_image = _catalogue()["overlays"].values()
    return {name: first for lists in by_image for name, first in _first_versions(lists).items()}


def overlay_image(name: str) -> str | None:
    images = _catalogue()["overlays"].items()
    return next((image for image, lists in images if name in _first_versions(lists)), None)


def extension_problems(key: str, name: str, talos: Version) -> Iterator[Problem]:
    return _problems(key, name.removeprefix("siderolabs/"), talos, "extension", _extensions())


def overlay_problems(key: str, name: str, image: str | None, talos: Version) -> Iterator[Problem]:
    yield from _problems(f"{key}.name", name, talos, "overlay", _overlays())
    if image and (right := overlay_image(name)) and image != right:
        yield Problem(f"{key}.image", image, f"does not hold {name}", f"did you mean `{right}`?")


def _problems(
    key: str, name: str, talos: Version, kind: str, offered: Mapping[str, Version]
) -> Iterator[Problem]:
    if name in offered:
        if talos < offered[name]:
            what = f"is an {kind} of Talos {offered[name]} and newer"
            yield Problem(key, name, what, "raise cluster.talosVersion first.")
        return
    # Most renamed extensions and overlays have only gained or lost a last word.
    related = [other for other in offered if name.startswith(f"{other}-") or other.startswith(name)]
    meant = nearest(name, related, cutoff=0) or nearest(name, offered, cutoff=0.6)
    fix = f"did you mean `{meant}`?" if meant else "see the list at https://factory.talos.dev."
    checked = map(Version.parse, _catalogue()["checked"])
    # A release that is newer than our list may offer more.
    is_listed = any(talos.series == release.series and talos <= release for release in checked)
    what = f"is not an {kind} of Talos {talos}" if is_listed else f"is not a known {kind}"
    yield Problem(key, name, what, fix, warning=not is_listed)
