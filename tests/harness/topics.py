"""A distilled pipeline over made-up tickets, whose teacher is the simulator.

A ticket's topic follows from the keywords in it, and never appears in it. Some tickets have keywords of two topics.
"""

import json
import os
from collections import Counter
from random import Random
from zlib import crc32

from registry.state import pipelines
from registry.transforms.distillation import report
from tests.harness import until
from tests.harness.pipes import Pipe

TOLERANCE = 0.05
# The guarantee allows one run in twenty to pass the tolerance. It is all but impossible to pass it by this much.
MOST_DIFFERING = 1.6 * TOLERANCE
TOPICS = ["cards", "loans", "payees", "statements"]
RARE = "theft"
# The longest wait. A load takes a few seconds of it on a quiet machine.
SECONDS = 300
_KEYWORDS_PER_TOPIC = 6
_MIXED_SHARE = 0.06


def words(name, count):
    """Return made-up words, none of which is part of another."""
    random = Random(name)
    return ["".join(random.choices("bcdfghjklmnpqrstvwz", k=7)) for _ in range(count)]


FILLERS = words("fillers", 200)


def keywords(era=""):
    """Map each keyword to its topic. The first keyword that a ticket has decides."""
    return {word: topic for topic in TOPICS for word in words(topic + era, _KEYWORDS_PER_TOPIC)}


def ticket(random, choices):
    chosen = random.choices(choices, k=2 if random.random() < _MIXED_SHARE else 1) + random.choices(FILLERS, k=5)
    random.shuffle(chosen)
    return " ".join(chosen)


class TopicPipe(Pipe):
    def __init__(self, site, name, *, transform=None, **fields):
        outputs = [{"column": "topic", "values": [*TOPICS, RARE]}]
        own = {"outputs": outputs, "distill": {"tolerance": TOLERANCE, "encoder": "none"}}
        super().__init__(site, name, transform=own | (transform or {}), **fields)
        self._random = Random(0)
        # The teacher's answer to each row, at the time when the row was added.
        self.expected = {}
        self.teach(keywords())

    def teach(self, topics, fields=lambda topic: {"topic": topic}):
        self.topics = topics
        self._answers = [{"contains": word, "fields": fields(topic)} for word, topic in topics.items()]
        self.behave()

    def behave(self, *rules, **behaviour):
        super().behave(*rules, answers=self._answers, **behaviour)

    def topic_of(self, text):
        return next((topic for word, topic in self.topics.items() if word in text), None)

    def texts(self, rows, among=None):
        choices = list(among or self.topics)
        return [ticket(self._random, choices) for _ in range(rows)]

    def insert(self, rows, among=None):
        return self.add(self.texts(rows, among))

    def add(self, texts):
        """Add these rows after the last, and return their ids."""
        rows = dict(enumerate(texts, max(self.expected, default=0) + 1))
        self.expected |= {id_: self.topic_of(text) for id_, text in rows.items()}
        self.sql("INSERT INTO {source} (id, body) SELECT key::bigint, value FROM json_each_text(%s)", json.dumps(rows))
        return list(rows)

    def wait(self, seconds=SECONDS):
        return super().wait(seconds)

    @property
    def written(self):
        return dict(self.sql("SELECT id, topic FROM {target}"))

    @property
    def by_student(self):
        return {id_ for (id_,) in self.sql("SELECT id FROM {target} WHERE _answered_by = 'student'")}

    @property
    def distillation(self):
        with self.db.transaction() as tx:
            pipeline = pipelines.named(tx, self.name)
            return report.reports(tx, [pipeline]).get(pipeline.id)

    def await_phase(self, phase):
        until(lambda: self.distillation.phase == phase, SECONDS, lambda: self.distillation)
        return self.distillation

    def stream_until_a_student_answers(self):
        """Add rows until the student answers most of a page, and return that page."""
        for _ in range(60):
            ids = self.insert(300)
            if len(self.wait().by_student.intersection(ids)) > 150:
                return ids
            until(lambda: not self.value("SELECT count(due_at) FROM rowmill.distillations"), SECONDS)
        raise AssertionError(self.distillation)

    def differing_share(self, ids=None):
        written, ids = self.written, ids or list(self.expected)
        return sum(written.get(id_) != self.expected[id_] for id_ in ids) / len(ids)

    def assert_within_tolerance(self):
        """Every row is written, only the student's rows may differ, and no request was made twice."""
        written = self.written
        assert written.keys() == self.expected.keys()
        assert {id_ for id_, topic in written.items() if topic != self.expected[id_]} <= self.by_student
        assert self.differing_share() <= MOST_DIFFERING
        assert self.stats["repeats"] == 0


_pipes_of_test = Counter()


def topic_pipe(site, rows=0, **options):
    """Every draw follows from the requests, which name the model. So a test has the same model in every run."""
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        _pipes_of_test[test] += 1
        options.setdefault("model", f"topics{crc32(test.rpartition('::')[2].encode())}_{_pipes_of_test[test]}")
    return site.pipe(rows, kind_of_pipe=TopicPipe, **options)
