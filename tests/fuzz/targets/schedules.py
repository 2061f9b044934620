"""Cron expressions, durations and days."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from registry.errors import RowmillError
from registry.languages import cron
from registry.languages.days import parse_day
from registry.languages.durations import LONGEST, parse_duration

EXAMPLES = [
    *("30 2 * * *", "0 */15 8-17 ? jan-jun mon-fri", "0 0 0 L * *", "0 0 1,2/3 1-7 * 5#2", "@daily"),
    *("1h 30m", "2.5 days", "P1DT30M", "2025-01-31", "31 Jan 2025"),
]
WORDS = ["L", "W", "#", "/0", "-", "sun", "feb", "7", "31", "60", "0.000000001", "s", "w", "T", "*/"]
# Berlin's clocks go back half an hour later.
_START = datetime(2025, 10, 26, 0, 30, tzinfo=UTC)


def check(text: str, folder: Path) -> None:
    with suppress(RowmillError):
        day = parse_day(text)
        assert parse_day(day.isoformat()) == day
    with suppress(ValueError):
        assert timedelta(0) < parse_duration(text) <= LONGEST
    try:
        cron.check(text, "Europe/Berlin")
    except ValueError as error:
        assert type(error) is ValueError, "croniter's own error"
        return
    first = cron.next_firing(text, "Europe/Berlin", _START)
    assert _START < first < cron.next_firing(text, "Europe/Berlin", first)
    assert cron.next_firing(text, "Europe/Berlin", first - timedelta(seconds=1)) == first
