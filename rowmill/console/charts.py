"""The geometry of the small time charts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC
from math import floor, log10

from registry.operations.trends import Point
from registry.providers.pricing import format_dollars
from rowmill.phrases import duration

WIDTH, HEIGHT = 600, 100


@dataclass(frozen=True)
class Chart:
    title: str
    figure: str
    top: str
    since: str
    line: str
    # Each point's left edge and caption.
    marks: list[tuple[float, str]]


def of(points: Sequence[Point]) -> list[Chart]:
    """Return the charts of throughput, lag and spend."""

    def rate(value: float) -> str:
        return f"{value:,.0f} rows/s" if value >= 10 else f"{value:.2g} rows/s"

    rates, lags, spent = (
        [getattr(point, name) for point in points] for name in ("rows_per_second", "lag_seconds", "usd")
    )
    return [
        _chart("Throughput", f"peak {rate(max(rates))}", points, rates, rate),
        _chart("Lag", f"peak {duration(max(lags))}", points, lags, duration),
        _chart("Spend", f"{format_dollars(sum(spent))} in all", points, spent, format_dollars),
    ]


def _chart(
    title: str, figure: str, points: Sequence[Point], values: list[float], format_value: Callable[[float], str]
) -> Chart:
    top, step = _round_up(max(values)), WIDTH / (len(points) - 1)
    line = " ".join(f"{n * step:.1f},{HEIGHT * (1 - value / top):.1f}" for n, value in enumerate(values))
    times = [f"{point.at.astimezone(UTC):%H:%M:%S}" for point in points]
    marks = [
        (round((n - 0.5) * step, 1), f"{time} UTC: {format_value(value)}")
        for n, (time, value) in enumerate(zip(times, values, strict=True))
    ]
    return Chart(title, figure, format_value(top), f"{times[0][:5]} UTC", line, marks)


def _round_up(value: float) -> float:
    unit = 10.0 ** floor(log10(value)) if value > 0 else 1
    return next(unit * times for times in (1, 2, 5, 10) if unit * times >= value)
