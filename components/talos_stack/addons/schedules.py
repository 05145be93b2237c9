"""Cron schedules, read as Kubernetes reads them."""

import re
from datetime import date, timedelta
from functools import cache
from itertools import pairwise
from typing import Annotated

from talos_stack.settings.problems import Invalid
from talos_stack.settings.values import from_text

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
# Each field's lowest and highest value, and the names of its values.
_FIELDS = ((0, 59, ()), (0, 23, ()), (1, 31, ()), (1, 12, _MONTHS), (0, 6, _WEEKDAYS))
_SHORT_FORMS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_RANGE = re.compile(r"(?:\*|([0-9]{1,9})(?:-([0-9]{1,9}))?)(?:/([0-9]{1,9}))?")
# Weekdays and leap years repeat after 28 years.
_FIRST_DAY, _DAYS = date(2024, 1, 1), 29 * 366


@cache
def longest_pause(schedule: str) -> timedelta:
    """The longest time between two runs. Raises `ValueError` unless it is a schedule that runs."""
    fields = _SHORT_FORMS.get(schedule, schedule).lower().split()
    parsed = (_values(text, *field) for text, field in zip(fields, _FIELDS, strict=True))
    minutes, hours, days, months, weekdays = list(parsed)
    # Where both the day and the weekday are restricted, either is enough.
    is_unrestricted = any({"*", "*/1"} & set(text.split(",")) for text in (fields[2], fields[4]))
    combine = all if is_unrestricted else any
    # Only a rule on the day or the month needs more than two weeks of the calendar.
    span = 15 if fields[2] == fields[3] == "*" else _DAYS
    calendar = (_FIRST_DAY + timedelta(days=number) for number in range(span))
    runs = [
        day
        for day in calendar
        if day.month in months and combine((day.day in days, day.isoweekday() % 7 in weekdays))
    ]
    times = sorted(timedelta(hours=hour, minutes=minute) for hour in hours for minute in minutes)
    between_days = max(later - earlier for earlier, later in pairwise(runs))
    within_a_day = (later - earlier for earlier, later in pairwise(times))
    return max([between_days - (times[-1] - times[0]), *within_a_day])


def _values(text: str, lowest: int, highest: int, names: tuple[str, ...]) -> set[int]:
    for number, name in enumerate(names, lowest):
        text = text.replace(name, str(number))
    values: set[int] = set()
    for part in text.split(","):
        if not (match := _RANGE.fullmatch(part)):
            raise ValueError(part)
        start, end, step = match.groups()
        first = int(start or lowest)
        last = int(end) if end else highest if step or not start else first
        if not lowest <= first <= last <= highest:
            raise ValueError(part)
        values.update(range(first, last + 1, int(step or 1)))
    return values


def _schedule(text: str) -> str:
    try:
        longest_pause(text)
    except ValueError:
        fix = 'write five cron fields in quotes that name days which exist, as in "0 */6 * * *".'
        raise Invalid("is not a schedule", fix) from None
    return text


Schedule = Annotated[str, from_text(_schedule)]
