"""What `talosctl` does with no node: it generates, patches and validates a configuration."""

from collections.abc import Sequence

from talos_stack.clients.talos import kinds
from talos_stack.clients.talos.command import File, client_version, talosctl

# The service account's key is RSA from Talos 1.7 on, and takes a second to make.
_QUICK_KEYS = "--talos-version=v1.6"


def throw_away_secrets() -> str:
    return talosctl("gen", "secrets", _QUICK_KEYS, "--output-file=-").stdout


def generate(
    name: str, endpoint: str, role: str, secrets: str, patches: Sequence[str], **options: object
) -> str:
    """Generates a role's base configuration."""
    flag = f"--config-patch-{role.replace('controlplane', 'control-plane')}=@"
    return talosctl(
        *("gen", "config", name, endpoint, File("--with-secrets=", secrets)),
        *(f"--output-types={role}", "--output=-", "--with-docs=false", "--with-examples=false"),
        *(f"--{option.replace('_', '-')}={value}" for option, value in options.items()),
        *(File(flag, patch) for patch in patches),
    ).stdout


def talosconfig(secrets: str) -> str:
    """An administrator's client. It has no endpoint, since each call names its node."""
    where = "client", "https://client.invalid:6443", File("--with-secrets=", secrets)
    return talosctl("gen", "config", *where, "--output-types=talosconfig", "--output=-").stdout


def knows(kind: str) -> bool:
    """Whether this `talosctl` is new enough for a kind of document."""
    first = kinds.FIRST_SERIES.get(kind, kinds.OLDEST_SERIES)
    return first == kinds.OLDEST_SERIES or first <= client_version().series


def assemble(base: str, patches: Sequence[str]) -> str:
    """The whole configuration."""
    files = (File("--patch=@", patch) for patch in patches)
    # This command prints a blank line after the configuration.
    return talosctl("machineconfig", "patch", File("", base), *files).stdout.removesuffix("\n")


def validate(configuration: str) -> list[str]:
    """Raises what Talos refuses, and returns its warnings."""
    done = talosctl("validate", "--mode=metal", File("--config=", configuration))
    return [line.removeprefix("WARNING: ") for line in done.stderr.splitlines() if line.strip()]
