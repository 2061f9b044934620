"""The geometry of a dashboard's charts. Positions are percentages, so a chart fits any width without scaling its text.

A panel's first column gives the labels, and its second the values.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from rowmill.console import axes, figures

Rows = Sequence[Sequence[str | None]]

_MOST_CATEGORY_TICKS = 5
# With more points than this, only those that no line reaches get a dot.
_MOST_DOTS = 40


class Bar(NamedTuple):
    label: str
    figure: str
    start: float
    width: float


class Tick(NamedTuple):
    at: float
    label: str


class Point(NamedTuple):
    x: float
    y: float
    caption: str
    has_dot: bool


class _Axis(NamedTuple):
    # One for each row.
    places: list[float]
    ticks: list[Tick]
    span: str = ""


@dataclass(frozen=True)
class LinePlot:
    # The line is broken where a value is missing.
    lines: list[list[Point]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    # For an axis of times, the first and the last.
    span: str

    @property
    def points(self) -> list[Point]:
        return [point for line in self.lines for point in line]


def bars(rows: Rows) -> list[Bar]:
    values = [_number(row[1]) or 0 for row in rows]
    low, high = min([0, *values]), max([0, *values])
    scale = 100 / ((high - low) or 1)
    return [
        Bar(
            _label(row), figures.readable(row[1]), round((min(value, 0) - low) * scale, 2), round(abs(value) * scale, 2)
        )
        for row, value in zip(rows, values, strict=True)
    ]


def line(rows: Rows) -> LinePlot:
    axis = _time_axis(rows) or _number_axis(rows) or _category_axis(rows)
    values = [0, *(_number(row[1]) or 0 for row in rows)]
    levels = axes.number_ticks(min(values), max(values))

    def height(value: float) -> float:
        return round(100 - _place(value, levels[0], levels[-1]), 2)

    placed = sorted(zip(axis.places, rows, strict=True), key=lambda pair: pair[0])
    runs = [list(run) for is_gap, run in groupby(placed, lambda pair: _number(pair[1][1]) is None) if not is_gap]
    lines = []
    for run in runs:
        has_dots = len(rows) <= _MOST_DOTS or len(run) == 1
        lines.append([Point(x, height(_number(row[1]) or 0), _caption(row), has_dots) for x, row in run])
    return LinePlot(lines, axis.ticks, [Tick(height(level), figures.compact(level)) for level in levels], axis.span)


def _time_axis(rows: Rows) -> _Axis | None:
    times = [time for row in rows if (time := axes.as_time(row[0]))]
    if len(times) < len(rows) or len(set(times)) < 2:
        return None
    first, last = min(times), max(times)
    are_days = not any(time.hour or time.minute or time.second for time in times)
    ticks = [
        Tick(_place(time.timestamp(), first.timestamp(), last.timestamp()), label)
        for time, label in axes.time_ticks(first, last, are_days=are_days)
    ]
    pattern = "%Y-%m-%d" if are_days else "%Y-%m-%d %H:%M"
    has_zone = re.search(r":\d\d(\.\d+)?[+-]\d\d", rows[0][0] or "")
    span = f"{first:{pattern}} to {last:{pattern}}{' UTC' if has_zone else ''}"
    return _Axis([_place(time.timestamp(), first.timestamp(), last.timestamp()) for time in times], ticks, span)


def _number_axis(rows: Rows) -> _Axis | None:
    numbers = [number for row in rows if (number := _number(row[0])) is not None]
    if len(numbers) < len(rows) or len(set(numbers)) < 2:
        return None
    low, high = min(numbers), max(numbers)
    are_whole = all(number.is_integer() for number in numbers)
    ticks = [
        # Years and ids read better as they are.
        Tick(_place(tick, low, high), f"{tick:.10g}")
        for tick in axes.number_ticks(low, high)
        if low <= tick <= high and (tick.is_integer() or not are_whole)
    ]
    return _Axis([_place(number, low, high) for number in numbers], ticks)


def _category_axis(rows: Rows) -> _Axis:
    places = [round(100 * (n + 0.5) / len(rows), 2) for n in range(len(rows))]
    every = 1 + (len(rows) - 1) // _MOST_CATEGORY_TICKS
    return _Axis(places, [Tick(place, _label(row)) for place, row in zip(places, rows, strict=True)][::every])


def _place(value: float, low: float, high: float) -> float:
    return round(100 * (value - low) / (high - low), 2)


def _number(text: str | None) -> float | None:
    number = figures.parsed(text)
    return None if number is None else float(number)


def _label(row: Sequence[str | None]) -> str:
    return "null" if row[0] is None else row[0]


def _caption(row: Sequence[str | None]) -> str:
    return f"{_label(row)}: {figures.readable(row[1])}"
