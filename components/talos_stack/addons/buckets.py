"""The settings that backups share: an S3 bucket and its keys."""

from typing import Annotated

from talos_stack.references import secret_of
from talos_stack.settings.base import Secret
from talos_stack.settings.values import matching

# Each variable that S3 clients read, with the secret that fills it.
KEYS = {"AWS_ACCESS_KEY_ID": "backupAccessKeyId", "AWS_SECRET_ACCESS_KEY": "backupSecretAccessKey"}
SECRETS = tuple(Secret(key, f"the bucket's {name}") for name, key in KEYS.items())


def credentials() -> dict[str, str]:
    return {name: secret_of(key) for name, key in KEYS.items()}


BucketName = Annotated[
    str, matching(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "is not a bucket", "write its bare name.")
]
