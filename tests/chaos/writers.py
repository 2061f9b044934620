"""The application: sessions that keep changing the source, roll back, commit late and outlive a crash."""

from collections import Counter
from itertools import count
from random import Random

import psycopg

from tests.chaos.forms import LEASE_SECONDS
from tests.chaos.pipelines import CHAT_SIZE, FLOORS

# How long each writer may keep a transaction open. Each has its own keys, so only Rowmill could make one wait or fail.
OPEN_SECONDS = (0, 0.2, LEASE_SECONDS + 1)
_ROLLBACK_SHARE = 0.1
_RECENT_KEYS = 30

_CHANGES = [
    (4, "inserted", "INSERT INTO messages (id, chat, closes) VALUES (%(new)s, %(chat)s, %(closes)s)"),
    (6, "updated", "UPDATE messages SET version = version + 1 WHERE id = ANY(%(keys)s)"),
    (1, "updated", "UPDATE messages SET hidden = NOT hidden WHERE id = ANY(%(keys)s)"),
    (1, "updated", "UPDATE messages SET views = views + 1 WHERE id = ANY(%(keys)s)"),
    (1, "updated", "UPDATE messages SET chat = %(chat)s, closes = %(closes)s WHERE id = %(key)s"),
    (1, "updated", "UPDATE messages SET id = %(new)s WHERE id = %(key)s"),
    # An ORM that saves a whole row puts back what it had loaded.
    (1, "updated", "UPDATE messages SET echo = NULL, copy = NULL WHERE id = ANY(%(keys)s)"),
    (2, "deleted", "DELETE FROM messages WHERE id = %(key)s"),
    (1, "looked-up rows changed", "UPDATE rooms SET edits = edits + 1 WHERE id = %(room)s"),
    (0.3, "looked-up rows changed", "UPDATE rooms SET visits = visits + 1 WHERE id = %(room)s"),
    (0.5, "looked-up rows changed", "UPDATE rooms SET floor_id = mod(floor_id + 1, 7) WHERE id = %(room)s"),
    (0.3, "looked-up rows changed", "DELETE FROM rooms WHERE id = %(room)s"),
    (0.5, "looked-up rows changed", "INSERT INTO rooms VALUES (%(room)s, 0, 0, %(floor)s) ON CONFLICT DO NOTHING"),
    (0.04, "large edits", "UPDATE floors SET edits = edits + 1 WHERE id = %(floor)s"),
]


class Writer:
    def __init__(self, site, form, seed, number):
        self._site = site
        self._pick = Random(f"writer {number} {seed}")
        self._number = number
        self._open_seconds = OPEN_SECONDS[number]
        self._keys = list(range(number, form.rows, len(OPEN_SECONDS)))
        self._new_keys = count(self._keys[-1] + len(OPEN_SECONDS), len(OPEN_SECONDS))
        self._recent = self._keys[-_RECENT_KEYS:]
        self.counts = Counter()
        self.errors = []

    def run(self, stopping):
        while not stopping.is_set():
            try:
                session = self._site.connect(options="-c lock_timeout=1s")
            except psycopg.OperationalError:
                stopping.wait(0.2)
                continue
            try:
                while not stopping.wait(self._pick.uniform(0, 0.2)):
                    self._transact(session, stopping)
            except psycopg.Error as error:
                if session.broken:
                    self.counts["cut off by a crash"] += 1
                elif isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                    self.counts["refused while read-only"] += 1
                else:
                    self.errors.append(repr(error))
            finally:
                session.close()

    def _transact(self, session, stopping):
        pick, changed = self._pick, Counter()
        for _, effect, statement in pick.choices(_CHANGES, [weight for weight, *_ in _CHANGES], k=pick.randint(1, 6)):
            changed[effect] += session.execute(statement, self._values(statement)).rowcount
        seconds = pick.uniform(0, self._open_seconds)
        stopping.wait(seconds)
        if pick.random() < _ROLLBACK_SHARE:
            session.rollback()
            self.counts["rollbacks"] += 1
        else:
            session.commit()
            self.counts.update(changed, **{"late commits": int(seconds > 1)})

    def _values(self, statement):
        pick = self._pick
        keys = [self._a_key() for _ in range(pick.randint(1, 5))]
        values = {"keys": keys, "key": keys[0], "chat": self._a_key() // CHAT_SIZE, "closes": pick.random() < 0.3}
        values |= {"room": self._own(values["chat"]), "floor": self._own(pick.randrange(FLOORS))}
        if "%(new)s" in statement:
            self._keys.append(next(self._new_keys))
            values["new"] = self._keys[-1]
            keys = [*keys, values["new"]]
        self._recent = (self._recent + keys)[-_RECENT_KEYS:]
        return values

    def _own(self, key):
        """The nearest key that no other writer changes."""
        return key - key % len(OPEN_SECONDS) + self._number

    def _a_key(self):
        """A recent key changes while its call is in flight. Any other changes once, so no later write hides a loss."""
        return self._pick.choice(self._recent if self._pick.random() < 0.4 else self._keys)
