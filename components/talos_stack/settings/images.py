"""The Talos image of a pool or a node: what the user asks for, and the image that follows."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from talos_stack.common.documents import Document, dig, without_empty
from talos_stack.settings import schematics
from talos_stack.settings.base import Settings
from talos_stack.settings.factory_catalogue import overlay_image
from talos_stack.settings.problems import Invalid
from talos_stack.settings.values import Many, Name, Version, Word, from_text, matching

FACTORY = "factory.talos.dev"
_ID = r"[0-9a-f]{64}"
_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}


def _extension(text: str) -> str:
    name = text.removeprefix("siderolabs/")
    if not re.fullmatch(r"[a-z][a-z0-9._-]*", name):
        raise Invalid("is not an extension's name", "write it as in `iscsi-tools`.")
    return name


def _architecture(value: object) -> str:
    return _ARCHITECTURES.get(name := str(value).lower(), name)


def _schematic(value: object) -> str | Document:
    if isinstance(value, dict):
        return dict(schematics.normalised(value))
    if not re.fullmatch(_ID, identity := str(value).strip().lower()):
        fix = "write the 64 hexadecimal digits of its ID, or the whole schematic as a mapping."
        raise Invalid("is not a schematic", fix)
    return identity


Extension = Annotated[str, from_text(_extension)]
Installer = Annotated[
    str,
    matching(
        r"[a-z0-9.-]+(:\d+)?(/[a-z0-9._-]+)+(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?",
        "is not a container image",
        "write it as in registry.example.com/own/installer, with no scheme.",
    ),
]


class Overlay(Settings):
    """A board's name, or a mapping."""

    name: Word = Field(examples=["rpi_generic"])
    """The board."""
    image: Word | None = None
    """The image that holds the overlay. The default follows from the name."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The overlay's own options."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @property
    def in_schematic(self) -> Document:
        image = self.image or overlay_image(self.name)
        return without_empty(image=image, name=self.name, options=self.options)


class ImageSettings(Settings):
    """Extensions and kernel arguments add up from cluster to node. For the other keys, the node's
    value wins."""

    extensions: Many[Extension] = ()
    """Official Talos system extensions."""
    kernel_args: Many[Word] = ()
    """Extra kernel arguments."""
    arch: Annotated[Literal["amd64", "arm64"], BeforeValidator(_architecture)] | None = None
    """The default is `amd64`, or `arm64` with an overlay. On a hosted site the plan decides."""
    overlay: Overlay | None = None
    """The overlay of a single-board computer."""
    secure_boot: bool = False
    """Uses the signed images, for machines that boot with Secure Boot."""
    platform: Name | None = None
    """On your own machines: Talos's platform, such as `nocloud`. The default is `metal`."""
    schematic: (
        Annotated[str | Document, PlainValidator(_schematic, json_schema_input_type=str | Document)]
        | None
    ) = None
    """A schematic's ID, or a whole schematic. It is used unchanged: nothing is added to it."""
    installer: Installer | None = None
    """An installer image of your own, used unchanged. The default tag is the Talos version."""

    def overridden_by(self, other: "ImageSettings") -> "ImageSettings":
        update = {name: getattr(other, name) for name in other.model_fields_set}
        if other.schematic or other.installer:
            update = {"schematic": None, "installer": None} | update
        added = {
            "extensions": self.extensions + other.extensions,
            "kernel_args": self.kernel_args + other.kernel_args,
        }
        return self.model_copy(update=update | added)


@dataclass(frozen=True)
class TalosImage:
    """One Talos image. What a machine boots and what it installs both come from here."""

    version: Version
    schematic_id: str
    """If the user gives their own installer, only the boot image has this schematic."""
    schematic: Document | None
    """None where the user gave only its ID."""
    arch: str = "amd64"
    platform: str | None = None
    secure_boot: bool = False
    own_installer: str | None = None

    @property
    def installer(self) -> str:
        if own := self.own_installer:
            return own if ":" in own.rpartition("/")[2] else f"{own}:{self.version}"
        name = "-".join(filter(None, (self.platform, "installer", self._signed)))
        return f"{FACTORY}/{name}/{self.schematic_id}:{self.version}"

    @property
    def extensions(self) -> list[str] | None:
        """None where the stack file does not show what the installed system holds."""
        if self.schematic is None or self.own_installer:
            return None
        names = dig(self.schematic, "customization.systemExtensions.officialExtensions", ())
        return [name.removeprefix("siderolabs/") for name in names]

    def download(self, extension: str) -> str:
        name = "-".join(filter(None, (self.platform or "metal", self.arch, self._signed)))
        return f"https://{FACTORY}/image/{self.schematic_id}/{self.version}/{name}.{extension}"

    def pxe(self, platform: str) -> str:
        return (
            f"https://pxe.{FACTORY}/pxe/{self.schematic_id}/{self.version}/{platform}-{self.arch}"
        )

    @property
    def _signed(self) -> str | None:
        return "secureboot" if self.secure_boot else None


def schematic_in(installer: str) -> str | None:
    """The schematic's ID, where the installer comes from an Image Factory."""
    match = re.search(rf"/({_ID})(?=[:@]|$)", installer)
    return match[1] if match else None
