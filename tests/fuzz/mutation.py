"""Makes new inputs from examples."""

import re
from collections.abc import Sequence
from random import Random

_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_AWKWARD = [
    *" \t\r\n\0\\'\"`,.:;-+*/%$#&|?!<>=()[]{}01",
    *"\x1f\x85\xa0\u2028\ufeff\u0130\xdf\xb2\u0663\U0001f600",
    *("", "-1", "00", "0.1", "1e400", "1e999999", "9" * 20, "null", "true", "NaN", "x" * 70),
]


def mutated(random: Random, examples: Sequence[str], words: Sequence[str]) -> str:
    """An example in which a few tokens are inserted, replaced, deleted or taken from another example."""
    tokens = _TOKEN.findall(random.choice(examples))
    for _ in range(random.choice((1, 1, 1, 2, 2, 3, 6))):
        other = _TOKEN.findall(random.choice(examples))
        start, position = random.randrange(len(other)), random.randint(0, len(tokens))
        borrowed = other[start : start + random.randint(1, 12)]
        new = random.choice(([random.choice(words)], [random.choice(words)], [random.choice(_AWKWARD)], borrowed, []))
        tokens[position : position + random.choice((0, 0, 1, 1, 1, 2, 5))] = new
    return "".join(tokens)


def stretched(random: Random, text: str, words: Sequence[str], sizes: Sequence[int]) -> list[str]:
    """The text with one part repeated to each of these sizes, which shows how the time grows with the input."""
    tokens = _TOKEN.findall(text)
    start = random.randint(0, len(tokens))
    end = start + random.choice((1, 1, 2, 3, 5, 10))
    before, part, after = ("".join(some) for some in (tokens[:start], tokens[start:end], tokens[end:]))
    if random.random() < 0.3:
        # Nesting is kept shallow, because past Python's limit on recursion any parser gives up quickly.
        middle, closing, after = ("".join(tokens[end:][a:b]) for a, b in ((0, 1), (1, 2), (2, None)))
        return [before + part * (size // 1000) + middle + closing * (size // 1000) + after for size in sizes]
    if random.random() < 0.1:
        before, part, after = "", text, ""
    elif random.random() < 0.4:
        part, after = random.choice((" ", "\n", random.choice(words))), part + after
    return [before + part * (size // max(len(part), 1)) + after for size in sizes]
