"""Distillation's loads with no fleet: the answers are a list, and the rounds run in this process."""

from dataclasses import dataclass
from random import Random

import msgspec
from msgspec.structs import replace

from registry.learning.distillation import loads
from registry.learning.distillation.shapes import Ask, Certified, LoadState, Output, PoolRow, Round, Task
from tests.harness import topics

ORDERS = ("sorted by label", "sorted by time")
KEYWORDS = topics.keywords()


def task_of(answers, tolerance=0.05, **fields):
    outputs = [Output(f"output{n}", sorted(set(values))) for n, values in enumerate(zip(*answers, strict=True))]
    return Task(outputs, tolerance, **fields)


def tickets(random, rows, keywords=KEYWORDS, noise=0.0):
    """Return texts and their answers. The share `noise` of the answers is another topic, chosen at random."""
    texts = [topics.ticket(random, list(keywords)) for _ in range(rows)]
    answers = []
    for text in texts:
        topic = next(topic for word, topic in keywords.items() if word in text)
        answers.append((random.choice([t for t in topics.TOPICS if t != topic]) if random.random() < noise else topic,))
    return texts, answers


@dataclass
class Load:
    task: Task
    # The teacher's answer to each text, or None where it gives none.
    answers: list
    pool: list[PoolRow]
    result: Round
    state: LoadState | None
    asked: list[int]

    @property
    def is_certified(self):
        return isinstance(self.result, Certified)

    @property
    def written(self):
        by_student = self.result.answers if self.is_certified else {}
        return [by_student[at][0] if at in by_student else answer for at, answer in enumerate(self.answers)]

    @property
    def sent_share(self):
        return len(self.asked) / len(self.pool) if self.is_certified else 1.0

    @property
    def differing_share(self):
        rows = zip(self.pool, self.written, self.answers, strict=True)
        differing = sum(row.copies for row, written, answer in rows if answer not in (None, written))
        return differing / sum(row.copies for row in self.pool)

    @property
    def exceeds_tolerance(self):
        return self.differing_share > self.task.tolerance


def run(task, pool, answers, vectors=None, **options):
    """Run a load to its end. Its state is stored as JSON between rounds, as the fleet stores it."""
    pool = [row if isinstance(row, PoolRow) else PoolRow(row) for row in pool]
    vectors, state, asked = vectors or loads.encode_pool(task, [row.text for row in pool]), None, []
    while isinstance(result := loads.next_round(task, pool, state, vectors=vectors, **options), Ask):
        state = msgspec.json.decode(msgspec.json.encode(result.state), type=LoadState)
        asked += result.positions
        for at in result.positions:
            pool[at] = replace(pool[at], answer=answers[at], has_failed=answers[at] is None)
    return Load(task, answers, pool, result, state, asked)


def with_a_noisy_teacher(seed, order, rows=2000):
    """The noise is a little above the tolerance, and no student can foresee it, so the bound has no room for error."""
    random = Random(seed)
    if order == "sorted by label":
        by_label = sorted(zip(*tickets(random, rows, noise=0.065), strict=True), key=lambda row: row[1])
        texts, answers = map(list, zip(*by_label, strict=True))
    else:
        # Later rows have other words, and a noisier teacher.
        early = tickets(random, rows // 2, noise=0.02)
        late = tickets(random, rows // 2, topics.keywords("later"), noise=0.11)
        texts, answers = early[0] + late[0], early[1] + late[1]
    return run(task_of(answers, seed=seed), texts, answers)
