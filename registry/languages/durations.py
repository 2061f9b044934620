"""Durations as people write them (`30m`, `1h 30m`, `2 days`) and as ISO 8601 does (`PT30M`)."""

import re
from datetime import timedelta

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_PART = re.compile(rf"({_NUMBER}) *([a-z]+) *")
# Months and years are left out: they have no fixed length, and P1M is too easily meant as a minute.
_ISO = re.compile(rf"p((?:{_NUMBER}w)?(?:{_NUMBER}d)?)(?:t((?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?))?")
LONGEST = timedelta(days=3650)


def parse_duration(text: str) -> timedelta:
    plain = text.strip().lower()
    if iso := _ISO.fullmatch(plain):
        plain = iso[1] + (iso[2] or "")
    parts = _PART.findall(plain)
    if not parts or _PART.sub("", plain) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration; write one like 45s, 30m, 2h, 7d or PT30M")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if seconds > LONGEST.total_seconds() or not timedelta(seconds=seconds):
        raise ValueError(f"{text!r} should be above zero and at most {LONGEST.days} days")
    return timedelta(seconds=seconds)
