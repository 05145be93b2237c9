"""The settings that backups share: an S3 bucket, its keys, and a schedule."""

import re
from typing import Annotated

from talos_stack.references import secret_of
from talos_stack.settings.base import Secret
from talos_stack.settings.problems import Invalid
from talos_stack.settings.values import from_text, matching

# Each variable that S3 clients read, with the secret that fills it.
KEYS = {"AWS_ACCESS_KEY_ID": "backupAccessKeyId", "AWS_SECRET_ACCESS_KEY": "backupSecretAccessKey"}
SECRETS = tuple(Secret(key, f"the bucket's {name}") for name, key in KEYS.items())
_LIMITS = (59, 23, 31, 12, 6)
_NAMES = r"(?i)sun|mon|tue|wed|thu|fri|sat|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_SHORT_FORMS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}


def credentials() -> dict[str, str]:
    return {name: secret_of(key) for name, key in KEYS.items()}


def _schedule(text: str) -> str:
    def fits(field: str, limit: int) -> bool:
        numbers = map(int, re.findall(r"(?<![/\d])\d{1,9}", field))
        return bool(re.fullmatch(r"[0-9*/,-]+", field)) and all(one <= limit for one in numbers)

    fields = re.sub(_NAMES, "1", _SHORT_FORMS.get(text, text)).split()
    if len(fields) == len(_LIMITS) and all(map(fits, fields, _LIMITS)):
        return text
    raise Invalid("is not a schedule", 'write five cron fields in quotes, as in "0 */6 * * *".')


def longest_pause(schedule: str) -> int:
    """At most how many hours lie between two runs."""
    _, hour, day, month, weekday = _SHORT_FORMS.get(schedule, schedule).split()
    # A job for the 31st skips the shorter months.
    periods = ((month, 366 * 24), (day, 62 * 24), (weekday, 7 * 24), (hour, 24))
    return next((hours for field, hours in periods if field != "*"), 1)


BucketName = Annotated[
    str, matching(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "is not a bucket", "write its bare name.")
]
Schedule = Annotated[str, from_text(_schedule)]
