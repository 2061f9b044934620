"""Schedules, and when they fire in a time zone.

Every way of writing a schedule comes down to a cron expression with six fields, which is what a plan stores.

croniter is given only wall-clock times, because with aware times it repeats firings when clocks go back. This module
applies these rules at a clock change:

- A schedule that names every hour follows real time: it fires in both passes of a repeated hour.
- Any other schedule fires when the clock first reaches its time: once if that time is repeated, and at the jump if that
  time is skipped.
"""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from msgspec import Struct

from registry.errors import suggest

_FIELDS = ("second", "minute", "hour", "day", "month", "weekday")
_PRESETS = {"hourly": "0 0 * * * *", "daily": "0 0 0 * * *", "weekly": "0 0 0 * * mon", "monthly": "0 0 0 1 * *"}
_SECOND = timedelta(seconds=1)
_NUMBERS = {
    "day": {"l": 31},
    "month": {name: n for n, name in enumerate(re.findall("...", "janfebmaraprmayjunjulaugsepoctnovdec"), 1)},
    "weekday": {name: n for n, name in enumerate(re.findall("...", "sunmontuewedthufrisat"))},
}


class Schedule(Struct, frozen=True):
    """A cron expression with six fields, and the time zone that it is read in."""

    cron: str
    timezone: str


def six_fields(expression: str) -> str:
    """Return the six-field form of a preset such as `daily`, or of five or six fields. Raises ValueError."""
    if preset := _PRESETS.get(expression.strip().lower().lstrip("@")):
        return preset
    fields = expression.split()
    if len(fields) == len(_FIELDS):
        return expression
    if len(fields) != len(_FIELDS) - 1:
        raise ValueError(
            f"{expression!r} should be {', '.join(_PRESETS)}, or five or six fields ([second] {' '.join(_FIELDS[1:])});"
            " '30 2 * * *' is daily at 02:30"
        )
    with_seconds = " ".join(["0", *fields])
    _, _, day, _, weekday = fields
    if not day.startswith(("*", "?")) and not weekday.startswith(("*", "?")):
        # A line copied from a crontab would otherwise fire far less often than its author expects.
        raise ValueError(
            f"{expression!r} names both a day and a weekday, of which a crontab needs either to match and Rowmill needs"
            f" both; make one of them *, or write {with_seconds!r} if both must match"
        )
    return with_seconds


def every(interval: timedelta, hours: str | None = None, weekdays: str | None = None) -> str:
    """Return the expression that fires at this interval, within some hours and weekdays. Raises ValueError."""
    minutes, hours, weekdays = interval.total_seconds() / 60, hours or "0-23", weekdays or "*"
    if minutes == 60:
        return f"0 0 {hours} * * {weekdays}"
    if minutes.is_integer() and 60 % minutes == 0:
        return f"0 */{minutes:.0f} {hours} * * {weekdays}"
    if minutes % 60 == 0 and 1440 % minutes == 0:
        return f"0 0 {hours}/{minutes / 60:.0f} * * {weekdays}"
    raise ValueError("every should be minutes that divide an hour, or hours that divide a day; otherwise use cron")


def check(expression: str, timezone: str) -> None:
    """Raise ValueError unless the schedule is well formed and fires."""
    next_firing(expression, timezone, datetime(2000, 1, 1, tzinfo=UTC))


def next_firing(expression: str, timezone: str, after: datetime) -> datetime:
    """Return the first firing strictly after an aware time, in UTC."""
    if after.utcoffset() is None:
        raise ValueError("`after` needs a time zone")
    pattern, zone = _pattern(expression), _zone(timezone)
    after = after.astimezone(UTC).replace(microsecond=0)
    wall = _wall(after, zone)

    first, second = _instants(wall, zone)
    if first != second:
        change = _clock_change(first, second, zone)
        repeat_start = _wall(change, zone)
        repeat_end = repeat_start + (second - first)
        if after < change and (match := pattern.next_match(wall)) < repeat_end:
            return _instants(match, zone)[0]
        resume = repeat_start - _SECOND if after < change else wall
        if pattern.every_hour and (match := pattern.next_match(resume)) < repeat_end:
            return _instants(match, zone)[1]
        wall = repeat_end - _SECOND

    while True:
        first, second = _instants(pattern.next_match(wall), zone)
        if first <= second:
            return first
        change = _clock_change(second, first, zone)
        if not pattern.every_hour:
            return change
        wall = _wall(change, zone) - _SECOND


class _Pattern:
    """The wall-clock times that an expression matches."""

    def __init__(self, expression: str) -> None:
        # Importing croniter takes 40 ms, which every command would pay.
        from croniter import croniter

        self._expression = expression
        fields = six_fields(expression).split()
        self._text = " ".join(_plain_field(*pair) for pair in zip(_FIELDS, fields, strict=True))
        hours = croniter.expand(self._text, second_at_beginning=True)[0][1]
        self.every_hour = "*" in hours or len(hours) == 24

    def next_match(self, wall: datetime) -> datetime:
        from croniter import CroniterBadDateError, croniter

        try:
            return croniter(self._text, wall, second_at_beginning=True, day_or=False).get_next(datetime)
        except CroniterBadDateError:
            raise ValueError(f"{self._expression!r} never fires: no date has that day, month and weekday") from None


_pattern = lru_cache(maxsize=1024)(_Pattern)


def _plain_field(name: str, field: str) -> str:
    """Check one field alone, so that an error can name it, and rewrite it in a form that croniter reads correctly."""
    from croniter import croniter

    terms = field.lower().replace("?", "*").split(",")
    if any(re.match(r"[hr]($|[(/])", term) for term in terms):
        raise ValueError(f"the {name} field {field!r} is random or hashed, which is not supported; name a fixed value")
    plain = ",".join(_without_equal_ends(name, term) for term in terms)
    alone = " ".join(plain if other == name else "*" for other in _FIELDS)
    if not plain.isascii() or not croniter.is_valid(alone, second_at_beginning=True):
        bounds = {"hour": "0-23", "day": "1-31 or L", "month": "1-12 or jan-dec", "weekday": "0-7 or sun-sat"}
        raise ValueError(
            f"the {name} field {field!r} is not valid; use *, or values, ranges and steps in {bounds.get(name, '0-59')}"
        )
    return plain


def _without_equal_ends(name: str, term: str) -> str:
    """Rewrite a range such as 5-5 as a single value, because croniter would read it as the whole cycle."""
    if not (span := re.fullmatch(r"([a-z]+|[0-9]+)-([a-z]+|[0-9]+)(/0*[1-9][0-9]*)?", term)):
        return term
    low, high = (int(end) if end.isdigit() else _NUMBERS.get(name, {}).get(end, end) for end in span.group(1, 2))
    return span[1] if low == high or (name, low, high) == ("weekday", 7, 0) else term


@lru_cache(maxsize=1024)
def _zone(name: str) -> ZoneInfo:
    # `localtime` is each machine's own zone, on which two beats may disagree.
    if name != "localtime":
        try:
            return ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            pass
    known = sorted(available_timezones() - {"localtime"})
    in_city = [zone for zone in known if zone.rpartition("/")[2].casefold() == name.replace(" ", "_").casefold()]
    hint = suggest(in_city[-1] if in_city else name, known) or "; use a name such as 'Europe/Berlin' or 'UTC'"
    raise ValueError(f"no time zone is named {name!r}{hint}")


def _wall(instant: datetime, zone: ZoneInfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def _instants(wall: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """Return the instants of a wall-clock time under the UTC offsets before and after a clock change.

    They are equal for an ordinary time, ascending for a repeated time, and descending for a skipped time.
    """
    return wall.replace(tzinfo=zone, fold=0).astimezone(UTC), wall.replace(tzinfo=zone, fold=1).astimezone(UTC)


def _clock_change(before: datetime, after: datetime, zone: ZoneInfo) -> datetime:
    """Return the first second of the new offset. It bisects, because zoneinfo does not expose its transitions."""
    old = before.astimezone(zone).utcoffset()
    while after - before > _SECOND:
        middle = before + (after - before) // _SECOND // 2 * _SECOND
        before, after = (middle, after) if middle.astimezone(zone).utcoffset() == old else (before, middle)
    return after
