"""Getting Talos onto a server: boot Hetzner's rescue system, and write the image over SSH."""

from base64 import b64decode
from shlex import quote

import pulumi
import pulumi_command as command
import pulumi_hcloud as hcloud
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from talos_stack.runtime.component import part
from talos_stack.runtime.secrets import Generated

_SCRIPT = """\
set -euo pipefail
if [ "$(hostname)" != rescue ]; then
    echo "This server is not in Hetzner's rescue system, so its disk is left alone." >&2
    exit 1
fi
if lsblk -no PARTLABEL /dev/sda | grep -x EPHEMERAL; then
    echo "Talos has already run from this disk, so it is left alone." >&2
    exit 1
fi
curl --fail --silent --show-error --location --retry 5 --output /tmp/talos.raw.xz {url}
blkdiscard --force /dev/sda || true
xz --decompress --stdout /tmp/talos.raw.xz | dd of=/dev/sda bs=4M conv=fsync status=none
systemd-run --on-active=3 systemctl {then}
"""


def script(url: str, then: str) -> str:
    return _SCRIPT.format(url=quote(url), then=then)


def key_pair(seed: str) -> tuple[str, str]:
    """Derives a key pair from a seed. It uses PKCS8, since OpenSSH's format is not repeatable."""
    key = Ed25519PrivateKey.from_private_bytes(b64decode(seed))
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    return private.decode(), public.decode()


class Rescue:
    """The stack's own SSH key, and what it is used for."""

    def __init__(self, name: str, opts: pulumi.ResourceOptions) -> None:
        pair = (
            Generated(length=32, base64=True).make(part(opts, "rescue-key"), opts).apply(key_pair)
        )
        self._private, self._opts = pair[0], opts
        public = pulumi.Output.unsecret(pair[1])
        self.key = hcloud.SshKey(part(opts, "rescue"), name=name, public_key=public, opts=opts)

    def write(
        self, name: str, server: hcloud.Server, url: pulumi.Output[str], then: str = "reboot"
    ) -> command.remote.Command:
        connection = command.remote.ConnectionArgs(
            host=server.ipv4_address, user="root", private_key=self._private, dial_error_limit=60
        )
        # Only a new server may run the script again, so other changes are ignored.
        once = pulumi.ResourceOptions(ignore_changes=["connection", "create", "stdin"])
        return command.remote.Command(
            part(self._opts, name),
            connection=connection,
            create="bash -s",
            stdin=url.apply(lambda image_url: script(image_url, then)),
            add_previous_output_in_env=False,
            triggers=[server.id],
            opts=self._opts.merge(once),
        )
