"""Where to put the ticks of an axis of numbers or of times."""

import re
from datetime import UTC, datetime, timedelta
from math import ceil, floor, log10

_MOST_STEPS = 4
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_SECONDS_A_STEP = [1, 2, 5, 15, 30, _MINUTE, 2 * _MINUTE, 5 * _MINUTE, 15 * _MINUTE, 30 * _MINUTE]
_SECONDS_A_STEP += [_HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY, 2 * _DAY, 7 * _DAY, 14 * _DAY]
_MONTHS_A_STEP = [1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 2400, 6000, 12_000, 30_000]
# A Monday, so that weekly ticks fall on Mondays.
_ORIGIN = datetime(2001, 1, 1, tzinfo=UTC)


def number_ticks(low: float, high: float) -> list[float]:
    """Return round numbers, from at most `low` to at least `high`."""
    if high <= low:
        high = low + 1
    rough = (high - low) / _MOST_STEPS
    unit = 10.0 ** floor(log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10, 20) if unit * times >= rough)
    return [n * step for n in range(floor(low / step), ceil(high / step) + 1)]


def as_time(text: str | None) -> datetime | None:
    """Read a month, a day or a time as PostgreSQL writes it. Without a zone, it is shown as it is written."""
    if not text or not re.match(r"\d{4}-\d\d", text):
        return None
    try:
        time = datetime.fromisoformat(f"{text}-01" if len(text) == len("2000-01") else text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def time_ticks(first: datetime, last: datetime, *, are_days: bool) -> list[tuple[datetime, str]]:
    """Return round times between two different times, each with its label."""
    span = (last - first).total_seconds()
    for seconds in _SECONDS_A_STEP:
        if span <= seconds * _MOST_STEPS and (seconds >= _DAY or not are_days):
            step = timedelta(seconds=seconds)
            steps = range(ceil((first - _ORIGIN) / step), floor((last - _ORIGIN) / step) + 1)
            return [(_ORIGIN + n * step, _label(_ORIGIN + n * step, seconds)) for n in steps]
    first_month, last_month = (12 * time.year + time.month - 1 for time in (first, last))
    months = next(each for each in _MONTHS_A_STEP if last_month - first_month <= each * _MOST_STEPS)
    starts = [
        datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC)
        for month in range(first_month, last_month + 1)
        if month % months == 0
    ]
    return [(time, f"{time:%b %Y}" if months < 12 else str(time.year)) for time in starts if time >= first]


def _label(time: datetime, step_seconds: int) -> str:
    if not (time.hour or time.minute or time.second):
        return f"{time:%b} {time.day}"
    return f"{time:%H:%M:%S}" if step_seconds < _MINUTE else f"{time:%H:%M}"
