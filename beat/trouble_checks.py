"""Comparing each pipeline's trouble with what people have been told, and queueing the difference."""

import time
from collections import defaultdict
from datetime import datetime, timedelta

from registry.db.database import Database, Transaction
from registry.notifications import episodes, outbox
from registry.notifications.episodes import Check, Episode, Observation
from registry.notifications.events import Event
from registry.operations import troubles
from registry.runs import runs
from registry.state import console

# A gap between two checks counts as a break only if it is this many times the interval, and this many times as long as
# the last check took, because beat runs a slow check less often.
_BREAK_INTERVALS, _BREAK_DURATIONS = 12, 30


class TroubleChecks:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._checking_since: datetime | None = None
        self._checked_at: datetime | None = None
        self._last_check_seconds = 0.0

    def check_for_trouble(self) -> None:
        """An episode and its events commit together, so a crash or a second beat neither loses nor repeats one."""
        began = time.monotonic()
        with self._db.transaction(bulk=True) as tx:
            if not troubles.is_anybody_told(tx, self._db.settings):
                runs.take_unseen_failures(tx)
                return
            check = self._begin(tx)
            if episodes.try_lock(tx):
                self._advance(tx, check)
        self._last_check_seconds = time.monotonic() - began

    def _begin(self, tx: Transaction) -> Check:
        settings, now = self._db.settings, tx.now()
        usual_gap = max(_BREAK_INTERVALS * settings.notify_seconds, _BREAK_DURATIONS * self._last_check_seconds)
        longest_break = timedelta(seconds=max(settings.stall_seconds, usual_gap))
        if not (self._checking_since and self._checked_at) or now - self._checked_at > longest_break:
            self._checking_since = now
        self._checked_at = now
        return Check(now, self._checking_since, settings.notify_seconds, console.url(tx, settings))

    def _advance(self, tx: Transaction, check: Check) -> None:
        known = episodes.every(tx)
        seen = {observation.pipeline_id: observation for observation in troubles.observe(tx, self._db.settings, known)}
        for deleted in (episode for episode in known.values() if episode.pipeline_id not in seen):
            seen[deleted.pipeline_id] = Observation(
                deleted.pipeline_id, deleted.name, deleted.told, None, episodes.DELETED
            )

        changed: dict[int, Episode | None] = {}
        events: defaultdict[str, list[Event]] = defaultdict(list)
        for pipeline_id, observation in seen.items():
            step = episodes.advance(known.get(pipeline_id), observation, check)
            if step.episode != known.get(pipeline_id):
                changed[pipeline_id] = step.episode
            if step.event:
                for recipient in step.recipients:
                    events[recipient].append(step.event)
        episodes.store(tx, changed)
        for recipient, of_recipient in events.items():
            outbox.add(tx, recipient, of_recipient)
