"""Simulated embeddings. Each word adds to a few places of a text's vector, so texts that share words are near."""

import re
import struct
from base64 import b64encode
from collections import Counter
from functools import lru_cache
from hashlib import blake2b, shake_128
from math import hypot, nan
from random import Random
from zlib import crc32

import msgspec

from rowmill.testing.simulator.behaviour import Behaviour, Rule
from rowmill.testing.simulator.calls import EmbeddingOrder

_WORD = re.compile(r"\w+")
_PLACES_PER_WORD = 4
_CANNED_VECTORS = 256


def vector_of(model: str, text: str, dimensions: int) -> list[float]:
    """Return a unit vector that depends only on the arguments. A plural counts as its singular.

    The model's name rotates the numbers and flips some signs. That changes each vector, but no distance between two.
    """
    shift, flips = crc32(model.encode()), shake_128(model.encode()).digest(dimensions)
    numbers = [0.0] * dimensions
    words = Counter(word.removesuffix("s") or word for word in _WORD.findall(text.lower()))
    # The whole text has a small weight of its own, so that no two texts have the same vector.
    for word, weight in [*words.items(), (f" {text}", 0.1)]:
        digest = blake2b(word.encode(), digest_size=4 * _PLACES_PER_WORD).digest()
        for (bits,) in struct.iter_unpack("i", digest):
            place = (bits + shift) % dimensions
            numbers[place] += (-1) ** flips[place] * weight * bits / 2**31
    length = hypot(*numbers)
    return [number / length for number in numbers]


def encoded_vectors(model: str, order: EmbeddingOrder, behaviour: Behaviour, rule: Rule) -> list[bytes]:
    """Return each text's vector as a JSON value. A rule's fault spoils those of the texts that it matches."""
    dimensions = behaviour.dimensions if behaviour.ignores_dimensions else order.dimensions or behaviour.dimensions
    if behaviour.canned_vectors:
        canned = _canned(dimensions, order.in_base64)
        return [canned[crc32(text.encode()) % _CANNED_VECTORS] for text in order.texts]
    vectors = [vector_of(model, text, dimensions) for text in order.texts]
    for text, vector in zip(order.texts, vectors, strict=True):
        if rule.fault == "nan" and (rule.contains or "") in text:
            vector[-1] = nan
        elif rule.fault == "short_vector" and (rule.contains or "") in text:
            vector.pop()
    return [_encoded(vector, order.in_base64) for vector in vectors]


@lru_cache(maxsize=8)
def _canned(dimensions: int, in_base64: bool) -> list[bytes]:
    random = Random(0)
    vectors = ([round(random.gauss(0, 0.03), 9) for _ in range(dimensions)] for _ in range(_CANNED_VECTORS))
    return [_encoded(vector, in_base64) for vector in vectors]


def _encoded(vector: list[float], in_base64: bool) -> bytes:
    if in_base64:
        return b'"%b"' % b64encode(struct.pack(f"<{len(vector)}f", *vector))
    return msgspec.json.encode(vector).replace(b"null", b"NaN")
