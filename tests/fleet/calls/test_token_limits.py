"""A provider's limit on tokens a minute is used well and seldom met, and the default cap fits the answers."""

import pytest

from tests.harness import until

LABEL = {"outputs": [{"column": "label", "values": ["good", "bad"]}]}


def caps(pipe):
    return [call["body"]["max_tokens"] for call in pipe.recorded]


@pytest.mark.system
@pytest.mark.parametrize(
    ("settings", "limits", "counted"),
    [
        ({"tpm": 2_400_000}, {"tpm": 2_400_000, "states_limits": False}, 1000),
        ({}, {"tpm": 2_400_000}, 1000),
        ({"api": "anthropic"}, {"tpm": 240_000, "output_tpm": 10**7}, 100),
        ({"api": "anthropic"}, {"tpm": 10**7, "output_tpm": 480_000, "reasoning_tokens": 196}, 200),
    ],
    ids=["set", "learned", "learned input", "learned output"],
)
def test_most_of_a_token_limit_is_used_and_few_calls_are_refused(new_site, settings, limits, counted):
    site = new_site(providers={"sim": settings})
    site.start(workers=2)
    pipe = site.pipe(5000, transform=LABEL | {"params": {"max_tokens": 1000}})
    # A real provider allows a minute's worth at once, which would hide too fast a pace from so short a test.
    pipe.behave(record=True, input_tokens=100, latency_ms=20, burst_seconds=2, **limits)
    pipe.apply()
    allowed = min(limit for name, limit in limits.items() if name.endswith("tpm")) / 60

    def used_share():
        """Of the last 320 calls. The machine's load may slow any one stretch, and the first calls start at once."""
        answered = [call["at"] for call in pipe.recorded if call["status"] == 200][40:][-320:]
        return (len(answered) - 1) * counted / (answered[-1] - answered[0]) / allowed

    def is_well_used():
        wanted = max(360, pipe.stats["answered"] + 40)
        until(lambda: pipe.stats["answered"] >= wanted, 90)
        return used_share() >= 0.9

    until(is_well_used, 90, used_share)
    calls = pipe.recorded
    assert sum(call["status"] == 429 for call in calls) < 0.01 * len(calls)


def test_the_default_cap_fits_the_outputs_and_the_reasoning(fleet):
    plain, reasoning = fleet.pipe(1, transform=LABEL | {"reasoning": "none"}), fleet.pipe(1, transform=LABEL)
    plain.behave(record=True)
    reasoning.behave(record=True, reasoning_tokens=1500)
    plain.apply(), reasoning.apply()
    assert (caps(plain.wait()), caps(reasoning.wait())) == ([49], [49 + 2048])
    assert plain.letters == reasoning.letters == []


def test_an_answer_that_outgrows_the_default_cap_is_asked_for_once_more_and_later_ones_get_room_at_once(fleet):
    pipe = fleet.pipe(transform={"reasoning": "none"})
    pipe.behave({"fault": "length", "times": 1}, record=True)
    for _ in range(2):
        pipe.insert(1, "id || repeat(' word', 1000)")
        pipe.run().assert_exact()
    assert caps(pipe)[:2] == [554, 4096]
    assert len(caps(pipe)) == 3
