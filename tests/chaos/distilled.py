"""A distilled pipeline whose table keeps changing, and whose topics drift while the faults strike."""

import time
from contextlib import suppress
from random import Random

import psycopg

from registry.errors import Unreachable
from registry.operations import verify
from tests.chaos.forms import ROUND_SECONDS
from tests.chaos.pipelines import SECRET
from tests.chaos.verdicts import Verdict
from tests.harness import until
from tests.harness.topics import MOST_DIFFERING, TopicPipe, keywords, ticket

NAME = "distilled"

# A later keyword overrules the old one beside it, so the first student is sure of these rows and wrong.
_LATER = keywords("later")
_INSERT = """
INSERT INTO {source} (id, body)
SELECT (SELECT coalesce(max(id), 0) FROM {source}) + n, body FROM unnest(%s::text[]) WITH ORDINALITY AS t (body, n)
"""
_ROWS_AT_ONCE = 20


class Distilled(TopicPipe):
    def __init__(self, site, form, seed):
        super().__init__(site, NAME, budget="unlimited", advanced={"rows_per_call": 5})
        self.teach(_LATER | keywords())
        self._form, self._pick = form, Random(f"distilled {seed}")
        self.sql(_INSERT, [self._text(has_drifted=False) for _ in range(form.rows // 3)])
        self.apply()

    def _text(self, *, has_drifted):
        later = self._pick.choice(list(_LATER)) if has_drifted else ""
        return f"{SECRET} {ticket(self._pick, list(keywords()))} {later}"

    def write(self, stopping):
        drifts_at = time.monotonic() + self._form.rounds * ROUND_SECONDS / 2
        while not stopping.wait(0.5):
            texts = [self._text(has_drifted=time.monotonic() > drifts_at) for _ in range(_ROWS_AT_ONCE)]
            changed, deleted = self._pick.sample(range(self._form.rows // 3), 2)
            with suppress(psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction, Unreachable):
                self.sql(_INSERT, texts[1:])
                self.sql("UPDATE {source} SET body = %s WHERE id = %s", texts[0], changed)
                self.sql("DELETE FROM {source} WHERE id = %s", deleted)

    def _await_a_student(self):
        """Faults can interrupt every training. A student must then come after them, and answer new rows."""
        deadline = time.monotonic() + self._form.patience_seconds
        while not self.by_student and time.monotonic() < deadline:
            self.sql(_INSERT, [self._text(has_drifted=True) for _ in range(_ROWS_AT_ONCE)])
            time.sleep(1)

    def verdict(self):
        self._await_a_student()
        self.expected = {id_: self.topic_of(body) for id_, body in self.sql("SELECT id, body FROM {source}")}
        # The review of the last audits may still have rows to redo.
        with suppress(TimeoutError):
            until(lambda: self.differing_share() <= MOST_DIFFERING and self.is_at_rest(), self._form.patience_seconds)
        written, by_student, found = self.written, self.by_student, self.distillation
        problems = [f"{id_} is missing or an orphan" for id_ in written.keys() ^ self.expected.keys()]
        problems += [
            f"the model's row {id_} is wrong"
            for id_ in (written.keys() & self.expected.keys()) - by_student
            if written[id_] != self.expected[id_]
        ]
        problems += [f"{letter.key} is dead: {letter.error}" for letter in self.letters]
        if verify.verify(self.db, "chaos", NAME).differences:
            problems.append("a row was answered from other inputs than it has")
        if (share := self.differing_share()) > MOST_DIFFERING:
            problems.append(f"{share:.1%} of the rows differ")
        if not by_student:
            problems.append(f"no student answered: {found.reason}")
        answered = f"a student answered {len(by_student):,} of {len(written):,} rows"
        figures = f"{share:.1%} differ; {answered}, and {found.redone_rows:,} were redone"
        return Verdict("the distilled target is complete and within its tolerance", figures, problems)
