"""The text that a call is about, and the little that the simulator reads in it."""

import re
import string
from hashlib import md5

_SENTENCE_END = re.compile(r'[.!?](?=[\s"])|\n')
# What stands before a chat's first words: a speaker's name, or the JSON of a group's first member.
_SPEAKER = re.compile(r'\w{1,12}: +|\[\{(?:"\w+":"?\w*"?,)*"\w+":"')
_WORDS_ONLY = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))


class Subject:
    __slots__ = ("_digest", "_passage", "_words", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self._digest: bytes | None = None
        self._passage: str | None = None
        self._words: set[bytes] | None = None

    @property
    def digest(self) -> bytes:
        if self._digest is None:
            self._digest = md5(self.text.encode(), usedforsecurity=False).digest()
        return self._digest

    def salted_hash(self, salt: bytes) -> int:
        """128 bits that depend only on the subject and the salt."""
        return int.from_bytes(md5(self.digest + salt, usedforsecurity=False).digest())

    def passage(self) -> str:
        """Return the text after the instruction, whose own words ("billing, bug or other?") would bias every answer."""
        if self._passage is None:
            text = self.text
            self._passage = text.partition("\n\n")[2].strip() or text.partition(":")[2].strip() or text.strip()
        return self._passage

    def words(self) -> set[bytes]:
        if self._words is None:
            self._words = set(self.passage().encode().lower().translate(_WORDS_ONLY).split())
        return self._words

    def keyword(self, salt: bytes) -> str:
        words = sorted([word for word in self.words() if len(word) > 3] or self.words())
        return words[self.salted_hash(salt) % len(words)].decode() if words else "none"

    def first_sentence(self, limit: int) -> str:
        passage = self.passage()
        start = speaker.end() if (speaker := _SPEAKER.match(passage)) else 0
        text = passage[start : start + limit + 1]
        if end := _SENTENCE_END.search(text):
            return text[: end.end()].rstrip()
        return text if len(text) <= limit else text.rpartition(" ")[0] or text[:limit]
