"""Splitting a text into passages, so that an edit changes only the passages near it.

Filling each passage in turn would not do that: one longer paragraph moves every later boundary. So each break between
paragraphs gets a rank from the text after it, and a stretch that is too long is cut at its lowest rank. Whether a break
is cut then depends only on its neighbourhood. A single paragraph that is too long goes to semantic-text-splitter,
which cuts at sentences, and then at words.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from typing import NamedTuple
from zlib import crc32

from registry.plans.embeddings import Split

# The start and the end of a passage in its text.
Span = tuple[int, int]

# Blank lines, and then the line breaks that do not merely wrap a sentence.
_BREAKS = (re.compile(r"\n[ \t\r]*\n\s*"), re.compile(r"\n[ \t]*+(?![a-z\s])"))
_SENTENCE_START = re.compile(r"(?:[.!?]\s|[\n。])\s*")
_WORD_START = re.compile(r"\s+")
_RANKED_CHARACTERS = 200
# Ordinary text has about four characters a token. A stretch with more than the most is cut without being counted.
_CHARACTERS_PER_TOKEN, _MOST_CHARACTERS_PER_TOKEN = 4, 16
# Providers do not all publish their tokenizers, so the tokens of any provider's model are counted as OpenAI's.
_TIKTOKEN_MODEL = "text-embedding-3-small"


class TokenLimit(NamedTuple):
    """A local model's tokenizer, and the most tokens that the model takes."""

    count: Callable[[str], int]
    most: int


class _Limit:
    """A size in the unit of a split. With a local model, no text fits that is too long for the model."""

    def __init__(self, split: Split, size: int, model: TokenLimit | None) -> None:
        from semantic_text_splitter import TextSplitter

        self.most_characters = size if split.unit == "characters" else size * _MOST_CHARACTERS_PER_TOKEN
        self._by_characters = TextSplitter(size) if split.unit == "characters" else None
        self._by_tokens = None
        if model:
            tokens = size if split.unit == "tokens" else model.most * size // split.size
            # The library takes a text with few bytes to fit without counting it, so the count must not exceed those.
            special = model.count("")
            self._by_tokens = TextSplitter.from_callback(
                lambda text: model.count(text) - special, max(1, tokens - special)
            )
        elif split.unit == "tokens":
            self._by_tokens = TextSplitter.from_tiktoken_model(_TIKTOKEN_MODEL, size)

    def fits(self, text: str, start: int, end: int) -> bool:
        if end - start > self.most_characters:
            return False
        return self._by_tokens is None or len(self._by_tokens.chunks(text[start:end])) <= 1

    def pieces(self, text: str, start: int, end: int) -> list[Span]:
        spans = [(start, end)]
        for library in filter(None, [self._by_tokens, self._by_characters]):
            spans = [
                (start + offset, start + offset + len(piece))
                for start, end in spans
                for offset, piece in library.chunk_indices(text[start:end])
            ]
        return spans


class Splitter:
    """Splits texts as a declaration's `split` says."""

    def __init__(self, split: Split, model: TokenLimit | None = None) -> None:
        self._whole = _Limit(split, split.size, model)
        self._without_overlap = _Limit(split, split.size - split.overlap, model)
        self._overlap = _Limit(split, split.overlap, model) if split.overlap else None
        characters = (split.size - split.overlap) * (1 if split.unit == "characters" else _CHARACTERS_PER_TOKEN)
        self._shortest = characters // 3

    def spans(self, text: str) -> list[Span]:
        """Return the passages in order. Each starts and ends with a character that is not a space."""
        spans = [span for span in (_trimmed(text, *span) for span in self._divide(text, 0, len(text), 0)) if span]
        if self._overlap is None:
            return spans
        overlap = self._overlap
        return spans[:1] + [self._extended(text, spans[n - 1], spans[n], overlap) for n in range(1, len(spans))]

    def _divide(self, text: str, start: int, end: int, level: int) -> Iterator[Span]:
        trimmed = _trimmed(text, start, end)
        if trimmed is None:
            return
        start, end = trimmed
        if self._whole.fits(text, start, end):
            yield start, end
        elif level == len(_BREAKS):
            yield from self._without_overlap.pieces(text, start, end)
        else:
            for section in self._sections(text, start, end, _BREAKS[level]):
                yield from self._divide(text, *section, level + 1)

    def _sections(self, text: str, start: int, end: int, pattern: re.Pattern[str]) -> Iterator[Span]:
        """Cut at the pattern's breaks, until each section fits or has no break left."""
        breaks = [match.end() for match in pattern.finditer(text, start, end)]
        ranks = [
            crc32(text[at : min(following, at + _RANKED_CHARACTERS)].encode())
            for at, following in zip(breaks, [*breaks[1:], end], strict=False)
        ]
        stretches = [(start, end)]
        while stretches:
            start, end = stretches.pop()
            first, last = bisect_right(breaks, start), bisect_left(breaks, end)
            if first == last or self._without_overlap.fits(text, start, end):
                yield start, end
                continue
            # A cut near either end would leave a passage that says too little.
            inner = bisect_left(breaks, start + self._shortest), bisect_right(breaks, end - self._shortest)
            if max(first, inner[0]) < min(last, inner[1]):
                first, last = max(first, inner[0]), min(last, inner[1])
            cut = breaks[_lowest(ranks, first, last)]
            stretches += [(cut, end), (start, cut)]

    def _extended(self, text: str, before: Span, span: Span, overlap: _Limit) -> Span:
        """Start a passage with as many of the last sentences before it as fit, or else with the last words."""
        start, end = span
        earliest = max(before[0], start - overlap.most_characters - 2)
        for pattern in _SENTENCE_START, _WORD_START:
            starts = [match.end() for match in pattern.finditer(text, earliest, before[1]) if match.end() < before[1]]
            fitting = bisect_left(
                starts, True, key=lambda at: overlap.fits(text, at, start) and self._whole.fits(text, at, end)
            )
            if fitting < len(starts):
                return starts[fitting], end
        return span


def _lowest(ranks: list[int], first: int, last: int) -> int:
    """Return the position of the lowest rank. Among equals it is the middle one, or repetitive text would be slow."""
    lowest = min(ranks[first:last])
    equals = [position for position in range(first, last) if ranks[position] == lowest]
    return equals[len(equals) // 2]


def _trimmed(text: str, start: int, end: int) -> Span | None:
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    return (start, end) if start < end else None
