"""How training tells its user what it is doing and what it found."""

import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from io import TextIOBase

from registry.errors import counted
from registry.learning.tasks import Progress

_SECONDS_BETWEEN_UPDATES = 0.5
# What scikit-learn's verbose estimators print for each epoch, boosting round and tree.
_ROUND = re.compile(r"Iteration (\d+), loss|\[(\d+)/\d+\]|building tree (\d+) of")


class Reporter:
    def __init__(self, send: Callable[[Progress], None] = lambda _: None) -> None:
        self._send = send
        self._updated_at = 0.0
        self.warnings: list[str] = []

    def log(self, text: str) -> None:
        self._send(Progress(text, is_logged=True))

    def update(self, text: str) -> None:
        if time.monotonic() - self._updated_at > _SECONDS_BETWEEN_UPDATES:
            self._updated_at = time.monotonic()
            self._send(Progress(text, is_logged=False))

    def warn(self, text: str) -> None:
        self.warnings.append(text)


class RoundCounter(TextIOBase):
    """Stands in for standard output, and passes on the number of each round that an estimator prints."""

    def __init__(self, on_round: Callable[[int], None]) -> None:
        self._on_round = on_round

    def write(self, text: str) -> int:
        if match := _ROUND.match(text):
            self._on_round(int(next(filter(None, match.groups()))))
        return len(text)


def summary(reasons: Mapping[str, int]) -> str:
    """The commonest reasons, each with its number of rows."""
    return ", ".join(f"{reason} in {counted(rows)}" for reason, rows in Counter(reasons).most_common(3))
