"""An embedding pipeline under test. The simulator's vectors can be computed again, so a target can be checked whole."""

from collections import Counter

import pytest

from registry.operations import searching
from registry.plans.embeddings import Split
from registry.transforms.embedding.splitting import Splitter
from rowmill.testing.simulator.vectors import vector_of
from tests.harness.pipes import Pipe
from tests.harness.waits import until

DIMENSIONS = 256


def paragraph(number, words=12):
    return " ".join(f"w{number}x{n}" for n in range(words)) + "."


def document(numbers):
    return "\n\n".join(map(paragraph, numbers))


class EmbeddingPipe(Pipe):
    def __init__(self, site, name, *, transform=None, **options):
        own = {"type": "embedding", "text": "{{body}}", "prompt": None, "outputs": None}
        super().__init__(site, name, transform=own | (transform or {}), **options)

    def put(self, id_, body):
        self.sql(
            "INSERT INTO {source} (id, body) VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET body = excluded.body",
            id_,
            body,
        )

    def search(self, text, **options):
        return searching.search(self.db, self.name, text, **options)

    def wait_until_resumed(self):
        until(self.is_at_rest)
        return self

    @property
    def texts(self):
        """How many texts the provider has embedded."""
        return self.stats["texts"]

    @property
    def bought_twice(self):
        """The texts that the provider has embedded more than once, apart from probes. It must be recording."""
        bodies = [call["body"] for call in self.recorded if call["status"] == 200]
        counts = Counter((text, body.get("dimensions")) for body in bodies for text in body["input"] if text != "probe")
        assert counts
        return [text for (text, _), count in counts.items() if count > 1]

    @property
    def kept(self):
        return self.value("SELECT count(*) FROM rowmill.vectors WHERE pipeline = %s", self.name)

    @property
    def column_type(self):
        return self.value(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute"
            " WHERE attrelid = '{target}'::regclass AND attname = 'embedding'"
        )

    @property
    def written(self):
        return {(id_, n): text for id_, n, text in self.sql("SELECT id, position, passage FROM {target}")}

    def expected(self, where="true"):
        split = self.declaration["transform"].get("split")
        splitter = split and Splitter(Split("characters", split["max_characters"], split.get("overlap", 0)))
        return {
            (id_, position): body[start:end]
            for id_, body in self.sql(f"SELECT id, body FROM {{source}} WHERE body ~ '\\S' AND {where}")
            for position, (start, end) in enumerate(splitter.spans(body) if splitter else [(0, len(body))], 1)
        }

    def assert_exact(self, where="true"):
        """The target holds the passages of the source's rows and no others, each with the declared model's vector."""
        assert self.written == self.expected(where)
        assert self.with_wrong_vectors() == []

    def with_wrong_vectors(self):
        transform = self.declaration["transform"]
        model, dimensions = transform["model"].partition("/")[2], transform.get("dimensions", DIMENSIONS)
        return [
            passage
            for passage, vector in self.sql("SELECT passage, embedding::real[] FROM {target}")
            if vector != pytest.approx(vector_of(model, passage, dimensions), abs=1e-6)
        ]
