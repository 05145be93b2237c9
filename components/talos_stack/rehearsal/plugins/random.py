"""`pulumi-random`."""

import secrets
import string
from base64 import b64encode

from talos_stack.common.documents import Document
from talos_stack.rehearsal.plugins.model import Plugin, Resource, secret


def random_plugin() -> Plugin:
    def identifier(inputs: Document) -> tuple[str, Document]:
        value = secrets.token_hex(inputs["byteLength"])
        return value, {"hex": value}

    def data(inputs: Document) -> tuple[str, Document]:
        value = secrets.token_bytes(inputs["length"])
        encoded = {"base64": b64encode(value).decode(), "hex": value.hex()}
        # As in the real plugin, the ID reveals the secret.
        return encoded["base64"], {form: secret(text) for form, text in encoded.items()}

    def password(inputs: Document) -> tuple[str, Document]:
        special = "!@#$%&*()-_=+[]{}<>:?" if inputs.get("special", True) else ""
        alphabet = string.ascii_letters + string.digits + special
        value = "".join(secrets.choice(alphabet) for _ in range(inputs["length"]))
        return "none", {"result": secret(value)}

    return Plugin(
        {
            "random:index/randomId:RandomId": Resource(
                {"byteLength": int}, identifier, ("byteLength",)
            ),
            "random:index/randomBytes:RandomBytes": Resource({"length": int}, data, ("length",)),
            "random:index/randomPassword:RandomPassword": Resource(
                {"length": int, "special?": bool}, password, ("length", "special")
            ),
        }
    )
