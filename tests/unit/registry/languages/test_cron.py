from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.languages import cron

BERLIN = "Europe/Berlin"
MINUTE = timedelta(minutes=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def firings(expression, zone, after, count):
    return [after := cron.next_firing(expression, zone, after) for _ in range(count)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 0 5-5 * * *", ["2026-01-01 05:00", "2026-01-02 05:00"]),
        ("0 0 05-5/2,7 * * *", ["2026-01-01 05:00", "2026-01-01 07:00", "2026-01-02 05:00"]),
        ("0 0 0 ? * SUN-0", ["2026-01-04", "2026-01-11"]),
        ("0 0 0 * * 0-7", ["2026-01-02", "2026-01-03"]),
        ("0 0 0 1 mar-MAR ?", ["2026-03-01", "2027-03-01"]),
        ("0 0 0 13 * fri", ["2026-02-13", "2026-03-13", "2026-11-13"]),
        ("30 2 * * *", ["2026-01-01 02:30", "2026-01-02 02:30"]),
        ("@weekly", ["2026-01-05", "2026-01-12"]),
        ("0 0 0 L * *", ["2026-01-31", "2026-02-28"]),
        ("0 0 0 * * thu#2", ["2026-01-08", "2026-02-12"]),
        ("0 0 0 29 2 mon", ["2044-02-29", "2072-02-29", "2112-02-29"]),
        ("*/20 ? ? * * *", ["2026-01-01 00:00:20", "2026-01-01 00:00:40"]),
    ],
)
def test_firings(expression, expected):
    cron.check(expression, "UTC")
    assert firings(expression, "UTC", utc("2026-01-01"), len(expected)) == [utc(text) for text in expected]


@pytest.mark.parametrize(
    ("expression", "zone", "message"),
    [
        ("30 2 1 * mon", "UTC", "write '0 30 2 1 * mon'"),
        ("0 0 0 * * * 2030", "UTC", "six fields"),
        ("@yearly", "UTC", "six fields"),
        ("", "UTC", "six fields"),
        ("0 0 0 30 2 *", "UTC", "never fires"),
        ("0 0 0 1 * fri#2", "UTC", "never fires"),
        ("0 0 24 * * *", "UTC", "the hour field '24' is not valid"),
        ("*/0 * * * * *", "UTC", "the second field '*/0' is not valid"),
        ("0 0 5-5/0 * * *", "UTC", "the hour field"),
        ("0 R * * * *", "UTC", "random or hashed"),
        ("0 1,H(0-9)/2 * * * *", "UTC", "random or hashed"),
        ("0 0 0 * * *", "Europe/Berln", "did you mean 'Europe/Berlin'?"),
        ("0 0 0 * * *", "new york", "did you mean 'America/New_York'?"),
        ("0 0 0 * * *", "Europe", "no time zone"),
        ("0 0 0 * * *", "localtime", "no time zone"),
        ("0 0 0 * * *", "", "no time zone"),
    ],
)
def test_refusals(expression, zone, message):
    with pytest.raises(ValueError) as refusal:
        cron.check(expression, zone)
    assert message in str(refusal.value)


def test_firing_is_in_utc_and_strictly_later():
    noon = datetime(2026, 7, 1, 12, tzinfo=ZoneInfo(BERLIN))
    assert cron.next_firing("0 0 12 * * *", BERLIN, noon).isoformat() == "2026-07-02T10:00:00+00:00"
    assert cron.next_firing("0 0 12 * * *", BERLIN, noon - timedelta(microseconds=1)) == noon
    with pytest.raises(ValueError, match="time zone"):
        cron.next_firing("0 0 12 * * *", BERLIN, noon.replace(tzinfo=None))


def test_daily_fires_once_a_day_across_both_clock_changes():
    year = firings("0 30 2 * * *", BERLIN, utc("2026-01-01"), 365)
    assert [firing.timetuple().tm_yday for firing in year] == list(range(1, 366))
    assert utc("2026-03-29 01:00") in year
    assert utc("2026-10-25 00:30") in year


@pytest.mark.parametrize("start", ["2026-03-28 23:00", "2026-10-24 23:00"])
@pytest.mark.parametrize(("expression", "minutes"), [("0 0 * * * *", 60), ("0 30 0-23 * * *", 60), ("0 * * * * *", 1)])
def test_frequent_schedules_follow_real_time(start, expression, minutes):
    times = firings(expression, BERLIN, utc(start), 300 // minutes)
    assert {later - earlier for earlier, later in pairwise(times)} == {minutes * MINUTE}


def terms(size):
    """A field's term, with the values it stands for."""
    value = st.integers(0, size - 1)
    return st.one_of(
        st.just(("*", range(size))),
        value.map(lambda n: (str(n), [n])),
        st.integers(1, size).map(lambda step: (f"*/{step}", range(0, size, step))),
        st.tuples(value, value).map(sorted).map(lambda ends: (f"{ends[0]}-{ends[1]}", range(ends[0], ends[1] + 1))),
    )


def fields(size):
    return st.lists(terms(size), min_size=1, max_size=2).map(
        lambda chosen: (",".join(text for text, _ in chosen), {n for _, values in chosen for n in values})
    )


def by_watching_the_clock(minutes, hours, weekdays, zone, after):
    def matches(wall):
        return wall.minute in minutes and wall.hour in hours and wall.isoweekday() % 7 in weekdays

    now = after.replace(second=0) - 180 * MINUTE
    reached = now.astimezone(zone).replace(tzinfo=None)
    while True:
        now += MINUTE
        wall = now.astimezone(zone).replace(tzinfo=None)
        newly_reached = [reached + n * MINUTE for n in range(1, (wall - reached) // MINUTE + 1)]
        reached = max(reached, wall)
        if now > after and any(map(matches, [wall] if len(hours) == 24 else newly_reached)):
            return now


CLOCK_CHANGES = [
    (BERLIN, "2026-03-29 01:00"),
    (BERLIN, "2026-10-25 01:00"),
    ("America/Santiago", "2024-04-07 03:00"),
    ("America/Santiago", "2024-09-08 04:00"),
    ("Australia/Lord_Howe", "2024-04-06 15:00"),
    ("Australia/Lord_Howe", "2024-10-05 15:30"),
    ("Antarctica/Troll", "2024-10-27 01:00"),
    ("Pacific/Apia", "2011-12-30 10:00"),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(fields(60), fields(24), fields(7), st.sampled_from(CLOCK_CHANGES), st.integers(-8000, 8000))
def test_agrees_with_watching_the_clock(minutes, hours, weekdays, change, seconds):
    zone, after = change[0], utc(change[1]) + timedelta(seconds=seconds)
    expected = by_watching_the_clock(minutes[1], hours[1], weekdays[1], ZoneInfo(zone), after)
    assert cron.next_firing(f"0 {minutes[0]} {hours[0]} * * {weekdays[0]}", zone, after) == expected
