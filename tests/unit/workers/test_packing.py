"""Packing rows into calls, and reading the replies into decisions."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.providers.replies import Reply
from registry.transforms.chat.answers import pack_id
from registry.transforms.chat.requests import PACK_BYTES
from tests.unit.workers.builders import call, chunk, pack, request
from workers.calls import packing
from workers.calls.caller import read_reply
from workers.calls.decisions import Answer, DeadLetter, FollowUp


def sizes(requests, rows_per_call):
    return [len(packed.requests) for packed in packing.calls(chunk(rows_per_call), requests)]


@pytest.mark.parametrize(("rows_per_call", "expected"), [(1, [1] * 7), (3, [3, 3, 1]), (10, [7])])
def test_packs_are_filled_in_order(rows_per_call, expected):
    assert sizes([request() for _ in range(7)], rows_per_call) == expected


def test_a_pack_of_one_row_is_that_rows_own_request():
    alone = request()
    assert [packed.body for packed in packing.calls(chunk(rows_per_call=5), [alone])] == [alone.body]


@pytest.mark.parametrize("history", [{"attempts": 1}, {"crashes": 1}, {"has_dead_letter": True}])
def test_a_row_that_has_failed_before_goes_alone(history):
    assert sizes([request(), request(), request(**history), request(**history), request()], 10) == [2, 1, 1, 1]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    rows=st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0, 0, 1]), st.sampled_from([9, 9, 90_000, 250_000]))),
    rows_per_call=st.integers(2, 6),
)
def test_packs_keep_every_row_and_every_limit(rows, rows_per_call):
    requests = [request("x" * size, live=is_live, attempts=attempts) for is_live, attempts, size in rows]
    packs = packing.packs(requests, rows_per_call, PACK_BYTES)
    assert [packed for members in packs for packed in members] == requests
    for members in packs:
        assert 1 <= len(members) <= rows_per_call
        if len(members) > 1:
            assert sum(len(member.body) for member in members) <= PACK_BYTES
            assert len({member.claims[0].live for member in members}) == 1
            assert not any(member.claims[0].attempts for member in members)


def test_rows_that_a_packs_reply_leaves_out_get_calls_of_their_own():
    packed = pack(2)
    answered, left_out = packed.requests
    text = json.dumps({"results": [{"id": pack_id(answered.hash, 0), "label": "a"}]})
    outcome, (answer, follow_up) = read_reply(packed, Reply(text, "whole", None))
    assert (outcome, answer.claims, answer.is_new) == ("ok", answered.claims, True)
    assert (follow_up.call.requests, follow_up.call.is_split) == ([left_out], True)


def test_an_invalid_answer_gets_one_repair():
    invalid = Reply("no JSON", "whole", None)
    outcome, (follow_up,) = read_reply(call(), invalid)
    assert (outcome, type(follow_up), follow_up.call.is_repair) == ("invalid", FollowUp, True)
    _, (repaired,) = read_reply(follow_up.call, Reply('{"label": "a"}', "whole", None))
    assert isinstance(repaired, Answer)
    assert repaired.request_hash == follow_up.call.requests[0].hash
    _, (dead,) = read_reply(follow_up.call, invalid)
    assert (type(dead), dead.stage, dead.raw_answer) == (DeadLetter, "validate", "no JSON")


@pytest.mark.parametrize(("ending", "stage"), [("cut", "validate"), ("refused", "call")])
def test_a_cut_off_or_refused_answer_is_neither_written_nor_bought_again(ending, stage):
    _, (dead,) = read_reply(call(), Reply('{"label": "a"}', ending, (50, 0, 0, 4096, 0)))
    assert (type(dead), dead.stage) == (DeadLetter, stage)
