"""Whose fault a failed call is: the row's, the provider's or the set-up's."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from tests.unit.workers.builders import CHUNK, call, chunk, fault, pack
from workers.calls.attribution import FaultAttributor
from workers.calls.decisions import DeadLetter, EndProbe, FollowUp, Pause, RetryRow, ShowError, SlowDown


@pytest.fixture
def attributor():
    return FaultAttributor()


def actions(decisions):
    return [decision for decision in decisions if not isinstance(decision, ShowError)]


def test_a_request_that_the_provider_refuses_is_a_dead_letter_at_once(attributor):
    refused = call()
    assert attributor.after_fault(refused, fault("row"), now=1) == [DeadLetter(refused, "call", str(fault("row")))]


def test_a_failed_pack_is_split_and_no_row_is_blamed(attributor):
    packed = pack(3)
    follow_ups = [decision.call for decision in attributor.after_fault(packed, fault("row"), now=1)]
    assert [follow_up.requests for follow_up in follow_ups] == [[request] for request in packed.requests]
    assert all(follow_up.is_split for follow_up in follow_ups)


@pytest.mark.parametrize("kind", ["transient", "timeout", "rejected"])
def test_a_failure_is_the_rows_only_if_a_call_that_started_later_succeeds(attributor, kind):
    failed = call()
    assert actions(attributor.after_fault(failed, fault(kind), now=10)) == []
    assert not attributor.after_reply(call(), started_at=9.9)
    assert attributor.after_reply(call(), started_at=10.1) == [RetryRow(failed, fault(kind))]
    assert attributor.oldest_undecided is None


def test_a_set_up_fault_pauses_and_restarts_the_slow_start(attributor):
    attributor.after_reply(call(), started_at=0)
    assert attributor.has_answered
    assert actions(attributor.after_fault(call(), fault("setup"), now=1)) == [Pause("setup", fault("setup"))]
    assert not attributor.has_answered


def test_the_providers_words_are_shown_only_for_a_request_without_a_row(attributor):
    assert ShowError("a setup fault") in attributor.after_fault(call(), fault("setup"), now=1)
    probe = attributor.start_probe(CHUNK)
    assert ShowError(str(fault("setup"))) in attributor.after_fault(probe, fault("setup"), now=2)


def test_four_failures_in_a_row_halt_the_rows_until_a_call_succeeds(attributor):
    for _ in range(4):
        assert not attributor.is_halting
        attributor.after_fault(call(), fault("transient"), now=1)
    assert attributor.is_halting
    attributor.after_reply(call(), started_at=0)
    assert not attributor.is_halting


def test_a_probe_is_wanted_only_when_no_other_call_can_decide(attributor):
    assert not attributor.wants_probe(in_flight=0, last_start=0, now=100)
    attributor.after_fault(call(), fault("transient"), now=10)
    assert not attributor.wants_probe(in_flight=0, last_start=9, now=10.1)
    assert not attributor.wants_probe(in_flight=1, last_start=10.2, now=11)
    assert attributor.wants_probe(in_flight=1, last_start=9, now=11)
    attributor.start_probe(CHUNK)
    assert not attributor.wants_probe(in_flight=0, last_start=9, now=11)


def test_a_probe_that_succeeds_blames_the_row(attributor):
    failed = call()
    attributor.after_fault(failed, fault("transient"), now=10)
    decisions = attributor.after_reply(attributor.start_probe(CHUNK), started_at=11)
    assert decisions == [RetryRow(failed, fault("transient")), EndProbe()]


def test_three_failed_probes_are_an_outage_that_blames_no_row(attributor):
    failed, error = call(), fault("transient")
    attributor.after_fault(failed, error, now=10)
    verdicts = []
    for now in 11, 12, 13:
        assert attributor.wants_probe(in_flight=0, last_start=0, now=now)
        verdicts += actions(attributor.after_fault(attributor.start_probe(CHUNK), error, now))
    assert verdicts == [EndProbe(), EndProbe(), Pause("outage", error)]
    assert attributor.dismiss() == [failed]


def test_one_probe_decides_whether_an_open_breaker_closes(attributor):
    testing = chunk(is_probe=True, tests_the_provider=True)
    failed = attributor.after_fault(attributor.start_probe(testing), fault("timeout"), now=1)
    assert actions(failed) == [Pause("outage", fault("timeout"))]
    assert attributor.after_reply(attributor.start_probe(testing), started_at=2) == [EndProbe(closes_breaker=True)]


def test_a_rejected_probe_is_repeated_once_with_a_request_that_was_answered(attributor):
    answered, rejection = call(), fault("rejected")
    attributor.after_reply(answered, started_at=1)
    attributor.after_fault(call(), rejection, now=2)
    (again,) = actions(attributor.after_fault(attributor.start_probe(CHUNK), rejection, now=3))
    assert again.call.is_probe
    assert again.call.body == answered.body
    assert actions(attributor.after_fault(again.call, rejection, now=4)) == [Pause("setup", rejection)]


def test_a_429_slows_down_and_sends_the_call_again(attributor):
    refused = call()
    slow_down, again = actions(attributor.after_fault(refused, fault("throttled", retry_after=7), now=1))
    assert slow_down == SlowDown(7)
    assert (again.call.body, again.call.refusals) == (refused.body, 1)


def test_a_row_that_keeps_getting_429_is_blamed_if_others_get_through(attributor):
    refused = call()
    for now in range(3):
        refused = attributor.after_fault(refused, fault("throttled"), now)[-1].call
    assert [type(action) for action in actions(attributor.after_fault(refused, fault("throttled"), 3))] == [SlowDown]
    assert attributor.after_reply(call(), started_at=4) == [
        RetryRow(refused, structs.replace(fault("throttled"), kind="transient"))
    ]


def test_two_minutes_of_nothing_but_429_are_an_outage(attributor):
    attributor.after_fault(call(), fault("throttled"), now=0)
    assert isinstance(attributor.after_fault(call(), fault("throttled"), now=119)[-1], FollowUp)
    assert attributor.after_fault(call(), fault("throttled"), now=121)[-1] == Pause("outage", fault("throttled"))
    attributor.after_reply(call(), started_at=122)
    assert isinstance(attributor.after_fault(call(), fault("throttled"), now=123)[-1], FollowUp)


@pytest.mark.parametrize("kind", ["throttled", "transient"])
def test_a_long_retry_after_is_an_outage(attributor, kind):
    long = fault(kind, retry_after=600)
    assert actions(attributor.after_fault(call(), long, now=1)) == [Pause("outage", long)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(["reply", "transient", "timeout", "rejected"]), st.integers(0, 5))))
def test_each_failure_is_blamed_once_after_a_later_success_or_else_dismissed(events):
    attributor, failed_at, blamed, last_good_start = FaultAttributor(), {}, [], -99
    for now, (kind, seconds) in enumerate(events):
        made = call()
        if kind == "reply":
            last_good_start = max(last_good_start, now - seconds)
            blamed += [decision.call.body for decision in attributor.after_reply(made, now - seconds)]
        else:
            failed_at[made.body] = now
            assert actions(attributor.after_fault(made, fault(kind), now)) == []
    assert blamed == [body for body, moment in failed_at.items() if moment <= last_good_start]
    assert blamed + [dismissed.body for dismissed in attributor.dismiss()] == list(failed_at)
