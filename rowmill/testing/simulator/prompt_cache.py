"""A model's prompt cache: the prefixes of conversations that the model has seen recently."""

from collections import OrderedDict
from collections.abc import Iterator

from rowmill.testing.simulator.calls import Block, ReceivedCall

_TOKEN_BYTES = 4
_STEP_TOKENS = 128
_LIFE_SECONDS = 300


class PromptCache:
    def __init__(self, capacity: int = 65_536) -> None:
        self._capacity = capacity
        self._ends: OrderedDict[int, float] = OrderedDict()

    def use(self, call: ReceivedCall, marked_only: bool, min_tokens: int, now: float) -> tuple[int, int]:
        """Return the tokens read from the cache, and the tokens billed as written. Only marked writes are billed."""
        prefixes = _prefixes(call, marked_only, min_tokens)
        ends, read = self._ends, 0
        # Longest first, so that what conversations share is the last to be evicted.
        for tokens, key in reversed(prefixes):
            if ends.pop(key, now) > now:
                read = max(read, tokens)
            ends[key] = now + _LIFE_SECONDS
        while len(ends) > self._capacity:
            ends.popitem(last=False)
        return read, prefixes[-1][0] - read if marked_only and prefixes else 0


def _prefixes(call: ReceivedCall, marked_only: bool, min_tokens: int) -> list[tuple[int, int]]:
    """The length in tokens and the key of each prefix that may be cached, shortest first."""
    text, marks, turns = bytearray(), set(), list[tuple[int, str]]()
    for role, block in _blocks(call):
        if not turns or turns[-1][1] != role:
            turns.append((len(text), role))
        text += block.text.encode()
        if block.type != "text":
            text += b"%x" % hash(repr((block.image_url, block.file, block.source)))
        if block.cache_control or block.prompt_cache_breakpoint:
            marks.add(len(text))
    if call.caches_all:
        marks.add(len(text))
    shortest = min_tokens * _TOKEN_BYTES
    steps = range(shortest, len(text) + 1, _STEP_TOKENS * _TOKEN_BYTES)
    seed = hash((marked_only, call.answers.fingerprint))
    prefixes, key, start = [], seed, 0
    for end in sorted(mark for mark in marks if mark >= shortest) if marked_only else steps:
        # Steps are chained, to stay linear. Markers are not: a prefix is the same whatever is marked inside it.
        if marked_only:
            key, start = seed, 0
        key = hash((key, bytes(text[start:end]), *(turn for turn in turns if start <= turn[0] < end)))
        prefixes.append((end // _TOKEN_BYTES, key))
        start = end
    return prefixes


def _blocks(call: ReceivedCall) -> Iterator[tuple[str, Block]]:
    for message in call.messages:
        for block in [Block(text=message.content)] if isinstance(message.content, str) else message.content or ():
            yield message.role, block
