import random
import re

import pytest

from registry.plans.embeddings import Split
from registry.transforms.embedding.splitting import Splitter, TokenLimit


def paragraphs(chance, count, most_sentences=6):
    def sentence():
        words = (
            chance.choice(["card", "é", "语言", "transfer"]) + str(chance.randrange(999))
            for _ in range(chance.randint(3, 12))
        )
        return f"The {' '.join(words)}."

    return [" ".join(sentence() for _ in range(chance.randint(1, most_sentences))) for _ in range(count)]


def passages(splitter, text):
    return [text[start:end] for start, end in splitter.spans(text)]


@pytest.mark.parametrize("seed", range(20))
def test_passages_fit_and_cover_the_text_in_order(seed):
    chance = random.Random(seed)
    text = chance.choice(["\n\n", "\r\n\r\n", "\n", " "]).join(paragraphs(chance, 30)) + chance.choice(
        ["", " \n", "x" * 900]
    )
    size = chance.randrange(20, 800)
    overlap = chance.choice([0, size // 4, size // 2])
    covered = 0
    for start, end in Splitter(Split("characters", size, overlap)).spans(text):
        assert 0 < end - start <= size and end > covered
        assert start >= covered - overlap and not text[covered:start].strip()
        covered = end
    assert not text[covered:].strip()


@pytest.mark.parametrize("overlap", [0, 200])
def test_an_edit_changes_only_the_passages_near_it(overlap):
    chance, splitter = random.Random(1), Splitter(Split("characters", 2000, overlap))
    parts = paragraphs(chance, 400)
    before, changed = set(passages(splitter, "\n\n".join(parts))), []
    for at in range(0, 400, 10):
        edited = [*parts[:at], *paragraphs(chance, chance.randrange(3)), *parts[at + 1 :]]
        changed.append(len(set(passages(splitter, "\n\n".join(edited))) - before))
    assert len(before) > 60
    assert (sum(changed) / len(changed) < 2.5, max(changed) <= 6) == (True, True)


def test_passages_start_and_end_with_sentences_and_overlap():
    (text,) = paragraphs(random.Random(3), 1, most_sentences=200)
    found = passages(Splitter(Split("characters", 600, 200)), text)
    assert all(re.fullmatch(r"The .*\.", passage) for passage in found)
    assert sum(map(len, found)) > 1.1 * len(text)


def test_tokens_are_counted_by_the_local_model_or_else_as_openai_does():
    text = " ".join(["word"] * 95)
    by_words = TokenLimit(lambda text: len(text.split()), 10)
    assert len(passages(Splitter(Split("characters", 2000, 0), by_words), text)) == 10
    assert len(passages(Splitter(Split("tokens", 50, 0)), text)) == 2
