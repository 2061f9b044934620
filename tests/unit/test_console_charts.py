"""The geometry of dashboards' charts and of confusion matrices, and the numbers beside them."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from registry.learning import metrics
from rowmill.console import axes, confusion, figures, plots


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("1234567", "1,234,567"),
        ("-1234.5678", "-1,234.57"),
        ("3.0000", "3"),
        ("0.000123456", "0.0001235"),
        ("9007199254740993", "9,007,199,254,740,993"),
        ("1e40", "1e+40"),
        ("1e9999", "1e9999"),
        ("NaN", "NaN"),
        (None, "—"),
    ],
)
def test_numbers_are_readable(value, shown):
    assert figures.readable(value) == shown


def test_ticks_are_few_and_within_any_span():
    draw = random.Random(1)
    for _ in range(500):
        first = datetime(1990, 1, 1, tzinfo=UTC) + timedelta(seconds=draw.randrange(10**9))
        last = first + timedelta(seconds=10 ** draw.uniform(0.1, 10.5))
        ticks = axes.time_ticks(first, last, are_days=False)
        assert 1 <= len(ticks) <= 5, (first, last)
        assert all(first <= time <= last for time, _ in ticks)

        low = draw.uniform(-1, 1) * 10 ** draw.randint(-9, 15)
        high = low + abs(low) * draw.uniform(0.01, 100)
        levels = axes.number_ticks(low, high)
        assert levels[0] <= low and high <= levels[-1] and len(levels) <= 6


def test_a_line_is_ordered_by_time_and_broken_at_a_missing_value():
    rows = [["2025-01-01 05:00:00+01", "4"], ["2025-01-01 00:00:00+00", "0"], ["2025-01-01 01:00:00+00", None]]
    plot = plots.line(rows)
    assert [[(point.x, point.y) for point in line] for line in plot.lines] == [[(0, 100)], [(100, 0)]]
    assert plot.span == "2025-01-01 00:00 to 2025-01-01 04:00 UTC"


@pytest.mark.parametrize("value", [None, "0", "NaN", "Infinity", "1e400", "-5"])
def test_any_single_value_can_be_drawn(value):
    assert all(point.x == 50 and 0 <= point.y <= 100 for point in plots.line([["infinity", value]]).points)
    (bar,) = plots.bars([[None, value]])
    assert (bar.label, bar.start, bar.width) == ("null", 0, 100 if value == "-5" else 0)


def test_each_line_of_a_matrix_accounts_for_all_rows_of_its_label():
    draw = random.Random(2)
    labels = [f"label {n}" for n in range(20)]
    truths, answers = draw.choices(labels, k=500), draw.choices([*labels, None], k=500)
    confusions = [(*pair, len(rows)) for pair, rows in metrics.confusions(truths, answers).items()]
    matrix = confusion.matrix(metrics.label_scores(truths, answers), confusions)
    shown, pairs = [line.score.label for line in matrix.lines], list(zip(truths, answers, strict=True))
    assert (len(shown), matrix.left_out) == (12, 8)
    for truth, line in zip(shown, matrix.lines, strict=True):
        assert [cell.rows for cell in line.cells] == [pairs.count((truth, answer)) for answer in shown]
        assert line.other.rows == sum(true == truth and answer not in shown for true, answer in pairs)
