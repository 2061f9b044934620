"""An operator who starts, pauses, resumes and cancels backfills while the faults strike."""

from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import cycle
from random import Random

import psycopg

from registry.errors import Busy, NotFound, RowmillError, Unreachable
from registry.operations import backfills
from registry.operations.arguments import RowSelection
from tests.chaos.forms import HISTORY_DAYS

ACTIONS = ("start", "pause", "resume", "cancel")
_ACTOR = "chaos"
_WINDOW_DAYS = 5


class Operator:
    def __init__(self, pipes, seed):
        self._pipes = pipes
        self._pick = Random(f"operator {seed}")
        self._cancels = cycle([True, False])
        self._paused_once = set()
        self.counts = Counter()

    def run(self, stopping):
        others = [self._pipes[name] for name in ("filtered", "packed", "grouped")]
        while not stopping.wait(self._pick.uniform(0.3, 1)):
            for pipe in self._pipes["forced"], self._pick.choice(others):
                with self._maybe_refused():
                    self._act(pipe)

    def has_tried_everything(self):
        return all(self.counts[action] for action in ACTIONS)

    def lets_go(self, pipe):
        """Resume the run that was left paused, if there is one. Returns False if that is refused."""
        with self._maybe_refused():
            if (run := _unfinished(pipe)) and _is_paused_by_hand(run):
                self._do("resume", pipe)
            return True
        return False

    @contextmanager
    def _maybe_refused(self):
        """PostgreSQL may be down, the run may just have ended, and nothing resumes under an open breaker."""
        try:
            yield
        except (psycopg.OperationalError, Unreachable, Busy, NotFound):
            self.counts["refused"] += 1
        except RowmillError as error:
            if "itself is paused" not in str(error):
                raise
            self.counts["refused"] += 1

    def _act(self, pipe):
        run = _unfinished(pipe)
        if run is None:
            self._do("start", pipe, RowSelection(*self._window(), force=pipe.name == "forced"))
        elif _is_paused_by_hand(run):
            # A cancelled first load skips the rest of history, and the target could not be recomputed.
            self._do("cancel" if run.kind == "requested" and next(self._cancels) else "resume", pipe)
        elif run.id not in self._paused_once or self._pick.random() < 0.05:
            self._do("pause", pipe)
            self._paused_once.add(run.id)

    def _do(self, action, pipe, *arguments, **options):
        getattr(backfills, action)(pipe.db, _ACTOR, pipe.name, *arguments, **options)
        self.counts[action] += 1

    def _window(self):
        """Only the oldest days: a backfill mends whatever was lost in its window, which the checks would not see."""
        first = datetime.now(UTC).date() - timedelta(days=HISTORY_DAYS)
        return first, first + timedelta(days=self._pick.randint(1, _WINDOW_DAYS))


def _unfinished(pipe):
    runs = backfills.recent(pipe.db, pipe.name, 3)
    return next((run for run in runs if run.kind != "reconcile" and not run.finished_at), None)


def _is_paused_by_hand(run):
    return run.reason == f"paused by {_ACTOR}"
