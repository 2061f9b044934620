"""Telling from a reply's count of tokens whether the server cut the prompt."""

import json
from random import Random

import pytest

from registry.providers.truncation import ContextGuard

# Each text, with the tokens that real tokenizers make of it at the least and at the most.
TEXTS = {
    "English": ("The parcel arrived late, and the box was damaged. ", 11, 12),
    "Russian": ("Посылка пришла поздно, и коробка была повреждена. ", 12, 24),
    "Chinese": ("包裹来晚了。盒子也坏了。", 10, 16),
    "code": ("if (a[i] != b.get(j)) { return -1; }\n", 17, 22),
}


def body(text, **message):
    return json.dumps({"messages": [{"role": "user", "content": text} | message]}, ensure_ascii=False).encode()


def is_refused(text, reported, context=None, *, cached=0, output=10, is_repair=False):
    guard, request = ContextGuard(context), body(text)
    tokens = None if reported is None else (reported, cached, 0, output, 0)
    return bool(guard.may_be_truncated(len(request), tokens) and guard.truncation(request, tokens, is_repair=is_repair))


@pytest.mark.parametrize("language", TEXTS)
@pytest.mark.parametrize(("context", "is_known"), [(2048, False), (4096, False), (32_768, False), (10_000, True)])
def test_a_prompt_that_ollama_cut_is_noticed_even_if_it_was_barely_too_long(language, context, is_known):
    text, least_tokens, most_tokens = TEXTS[language]
    # Without the context, a tokenizer that needs twice the usual tokens is not allowed for.
    tokens = most_tokens if is_known else (least_tokens + most_tokens) // 2
    for times in context // tokens + 1, context:
        assert is_refused(text * times, context // 2 + 2, context if is_known else None)


@pytest.mark.parametrize("language", TEXTS)
@pytest.mark.parametrize("context", [None, 131_072])
def test_a_whole_prompt_is_accepted_at_any_length(language, context):
    text, least_tokens, _ = TEXTS[language]
    for times in [*Random(1).sample(range(1, 2000), 20), 2050 // least_tokens + 1]:
        assert not is_refused(text * times, least_tokens * times, context)


@pytest.mark.parametrize("filler", [" ", "=", "\n"])
def test_padding_that_takes_few_tokens_is_no_sign_of_a_cut(filler):
    assert not is_refused(filler * 100_000, 1600)


def test_a_count_that_no_cut_can_give_is_taken_for_a_wrong_count():
    assert not is_refused("parcel " * 10_000, 50)
    assert not is_refused("parcel " * 10_000, 1500, cached=9000)


def test_a_repair_that_lost_the_row_is_noticed():
    assert is_refused("parcel " * 4000, 60, is_repair=True)


def test_a_known_context_also_catches_a_full_one_and_a_reply_without_usage():
    assert is_refused("parcel " * 3000, 3000, 4096, output=1100)
    assert is_refused("parcel, " * 3000, None, 4096)
    assert not is_refused("parcel " * 3000, None, 4096)


def test_only_a_prompt_that_cannot_fit_is_not_sent():
    assert "context of 4,096 tokens" in ContextGuard(4096).overflow(body("parcel " * 4097))
    assert ContextGuard(4096).overflow(body("parcel " * 4000)) is None
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "a1" * 50_000}}
    assert ContextGuard(4096).overflow(body([image])) is None
