"""A benchmark's samples, and how they compare with its targets."""

import sys
from collections import defaultdict
from dataclasses import asdict, dataclass
from statistics import median


@dataclass
class Claim:
    label: str
    samples: list[float]
    at_least: float | None
    at_most: float | None

    @property
    def target(self):
        bounds = (">=", self.at_least), ("<=", self.at_most)
        return ", ".join(f"{sign} {bound:,g}" for sign, bound in bounds if bound is not None)

    @property
    def verdict(self):
        value = median(self.samples)
        too_low = self.at_least is not None and value < self.at_least
        too_high = self.at_most is not None and value > self.at_most
        return "MISSED" if too_low or too_high else "met" if self.target else ""


class Report:
    """A table with one sample a repeat in each cell, and claims that are drawn from it."""

    def __init__(self):
        self._rows = defaultdict(lambda: defaultdict(list))
        self._claims = []

    def add(self, row, figures):
        for column, value in figures.items():
            self._rows[row][column].append(value)
        if sys.stderr.isatty():
            print(f"   {row}:", ", ".join(f"{_number(v)} {column}" for column, v in figures.items()), file=sys.stderr)

    def samples(self, row, column):
        return self._rows.get(row, {}).get(column, [])

    def ratios(self, row, base, column):
        """Repeat by repeat, so that a slow minute of the machine's weighs on both sides. Empty if one did not run."""
        return [ours / its for ours, its in zip(self.samples(row, column), self.samples(base, column), strict=False)]

    def claim(self, label, samples, *, at_least=None, at_most=None):
        if samples:
            self._claims.append(Claim(label, samples, at_least, at_most))

    def expect(self, row, column, **bounds):
        self.claim(f"{row}: {column}", self.samples(row, column), **bounds)

    def as_json(self):
        claims = [asdict(claim) | {"median": median(claim.samples), "verdict": claim.verdict} for claim in self._claims]
        return {"samples": self._rows, "claims": claims}

    def __str__(self):
        alike = defaultdict(list)
        for row, cells in self._rows.items():
            alike[tuple(cells)].append([row, *map(_spread, cells.values())])
        tables = [[["", *columns], *rows] for columns, rows in alike.items()]
        if self._claims:
            claims = [[claim.label, _spread(claim.samples), claim.target, claim.verdict] for claim in self._claims]
            tables.append([["", "measured", "target", ""], *claims])
        return "\n" + "\n\n".join(map(_aligned, tables))


def _aligned(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _spread(samples):
    middle = _number(median(samples))
    return middle if len(samples) == 1 else f"{middle} ({_number(min(samples))}-{_number(max(samples))})"


def _number(value):
    size = abs(value)
    return f"{value:,.{0 if size >= 1000 or isinstance(value, int) else 1 if size >= 10 else 2 if size >= 1 else 3}f}"
