import pytest

from rowmill.testing.simulator.calls import Message, ReceivedCall
from rowmill.testing.simulator.prompt_cache import PromptCache
from tests.simulator.caller import STRING, block, closed, marked, user


def tokens(count, letter="x"):
    return letter * 4 * count


def split(usage):
    return usage.input_tokens, usage.cache_creation_input_tokens, usage.cache_read_input_tokens


@pytest.fixture
def cached(ask):
    return lambda text, *schema: ask("openai", *schema, messages=[user(text)]).usage.prompt_tokens_details.cached_tokens


def test_the_cache_is_off_by_default(cached):
    assert [cached(tokens(2000)) for _ in range(2)] == [0, 0]


def test_openai_reads_the_longest_known_prefix_in_steps(sim, model, cached):
    sim.configure(model, prompt_cache=True)
    shared = [1400, 1023, 1024, 1279, 1280, 1400]
    assert [cached(tokens(count) + tokens(200, str(n))) for n, count in enumerate(shared)] == [
        0,
        0,
        1024,
        1152,
        1280,
        1280,
    ]
    assert cached(tokens(1400), closed(other=STRING)) == 0
    assert (sim.stats(model)["cached_tokens"], sim.stats(model)["cache_write_tokens"]) == (4736, 0)


def test_anthropic_caches_only_up_to_a_marker(sim, model, ask):
    sim.configure(model, prompt_cache=True, cache_min_tokens=100)
    short, long, tail = tokens(99), tokens(100), tokens(10, "y")
    for blocks, expected in [
        ([marked(short), block(tail)], (109, 0, 0)),
        ([marked(long), block(tail)], (10, 100, 0)),
        ([marked(long), block(tokens(5, "z"))], (5, 0, 100)),
        ([block(long), block(tail)], (110, 0, 0)),
        ([marked(long), marked(tail)], (0, 10, 100)),
        ([block(long), marked(tail)], (0, 0, 110)),
    ]:
        assert split(ask("anthropic", messages=[user(blocks)]).usage) == expected
    stats = sim.stats(model)
    assert (stats["input_tokens"], stats["cache_write_tokens"], stats["cached_tokens"]) == (654, 110, 310)


@pytest.mark.parametrize(
    ("members", "size"), [({"system": [marked(tokens(50))]}, 50), ({"cache_control": {"type": "ephemeral"}}, 100)]
)
def test_a_marker_may_be_on_the_system_prompt_or_on_the_request(sim, model, ask, members, size):
    sim.configure(model, prompt_cache=True, cache_min_tokens=50)
    assert [split(ask("anthropic", **members).usage)[1:] for _ in range(2)] == [(size, 0), (0, size)]


def test_splitting_a_prompt_at_a_marker_changes_nothing_but_the_bill(sim, model, ask):
    whole, parts = (ask("anthropic", messages=[user(content)]) for content in ("ab", [marked("a"), block("b")]))
    assert (parts.content, sim.stats(model)["repeats"]) == (whole.content, 1)


def test_the_cache_works_in_batches(sim, model, batcher):
    sim.configure(model, prompt_cache=True)
    batcher.create([[marked(tokens(1024)), block(letter)] for letter in "abc"])
    stats, written = sim.stats(model), 1024 if batcher.api == "anthropic" else 0
    assert (stats["batch_cached_tokens"], stats["batch_cache_write_tokens"]) == (2048, written)


def reads(cache, letter, now=0):
    return cache.use(ReceivedCall(None, b"", messages=[Message("user", tokens(10, letter))]), False, 10, now)[0]


def test_an_entry_lasts_five_minutes_from_its_last_use():
    cache = PromptCache()
    assert [reads(cache, "a", now) for now in (0, 299, 598, 898)] == [0, 10, 10, 0]


def test_a_full_cache_forgets_the_entry_longest_unused():
    cache = PromptCache(capacity=2)
    assert [reads(cache, letter) for letter in "abacab"] == [0, 0, 10, 0, 10, 0]
