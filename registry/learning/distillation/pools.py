"""A load's texts as its rounds read them. What is slow to compute is stored between rounds."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from registry.learning.distillation import terms, texts
from registry.learning.distillation.pool_scores import Neighbours
from registry.learning.distillation.shapes import Task
from registry.learning.distillation.texts import Texts

# A subprocess often runs one load's rounds one after another.
_counted_terms = lru_cache(maxsize=1)(terms.count)


@dataclass(frozen=True)
class ReadPool:
    texts: Texts
    neighbours: Neighbours


def encode(task: Task, pool_texts: Sequence[str]) -> bytes:
    if task.encoder is None:
        return b""
    vectors, file = texts.encode(pool_texts, task.encoder, task.threads), io.BytesIO()
    near = Neighbours.among(vectors)
    np.savez(file, vectors=vectors.astype(np.float16), positions=near.positions.astype(np.int32), weights=near.weights)
    return file.getvalue()


def read(pool_texts: Sequence[str], encoded: bytes) -> ReadPool:
    counts = _counted_terms(tuple(pool_texts))
    if not encoded:
        no_vectors = np.zeros((len(pool_texts), 0), np.float32)
        return ReadPool(Texts(counts, no_vectors), Neighbours.among(no_vectors))
    with np.load(io.BytesIO(encoded), allow_pickle=False) as arrays:
        near = Neighbours(arrays["positions"], arrays["weights"])
        return ReadPool(Texts(counts, arrays["vectors"].astype(np.float32)), near)
