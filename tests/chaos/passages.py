"""An embedding pipeline whose rows gain and lose passages, and share some of them."""

from tests.chaos.pipelines import SECRET
from tests.chaos.verdicts import Verdict
from tests.harness.embeddings import EmbeddingPipe

NAME = "passages"

_FILTER = "id % 20 = 10 AND NOT hidden"
_TRANSFORM = {
    "text": "{{body}}\n\n{{parts}}",
    "inputs": {"parts": {"jsonata": "$join([1..(version % 4)].('Part ' & $string($) & ' of any message.'), '\\n\\n')"}},
    "split": {"max_characters": 30},
    "dimensions": 8,
}


class Passages(EmbeddingPipe):
    def __init__(self, site):
        super().__init__(
            site, NAME, columns=None, source="messages", filter=_FILTER, budget="unlimited", transform=_TRANSFORM
        )
        self.behave({"share": 0.02, "status": 500}, {"share": 0.01, "fault": "disconnect"}, latency_ms=50)
        self.apply()

    def expected(self, where=_FILTER):
        return {
            (id_, position): text
            for id_, body, version in self.sql(f"SELECT id, body, version FROM messages WHERE {where}")
            for position, text in enumerate([body, *(f"Part {n + 1} of any message." for n in range(version % 4))], 1)
        }

    def verdict(self):
        expected, written = self.expected(), self.written
        problems = [f"the orphan {key}" for key in written.keys() - expected.keys()]
        problems += [f"{key} is missing or differs" for key in expected if written.get(key) != expected[key]]
        problems += [f"a wrong vector for {text.replace(SECRET, '')!r}" for text in self.with_wrong_vectors()]
        problems += [f"{letter.key} is dead: {letter.error}" for letter in self.letters]
        figures = f"{len(expected):,} passages; {self.stats['repeats']:,} of {self.texts:,} texts were bought again"
        return Verdict("the passages equal a recomputation, with no orphan", figures, problems)
