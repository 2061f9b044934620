"""Which calls start next, how many may start, and how many rows are worth claiming."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from tests.unit.workers.builders import CHUNK, call, repair
from workers.calls import packing
from workers.calls.scheduler import CallScheduler, has_waited_too_long
from workers.calls.sizing import MAX_CHUNK_ROWS, ChunkSizer
from workers.limits.memory import RequestMemory


def holding(calls, now=0):
    scheduler = CallScheduler()
    scheduler.add(calls, now)
    return scheduler


def live(count):
    return [call() for _ in range(count)]


def test_probes_and_repairs_go_first_then_live_rows_then_backfills():
    backfill, live_call, repair_call, probe = call(live=False), call(), repair(), packing.probe(CHUNK)
    scheduler = holding([backfill, live_call, repair_call, probe])
    assert scheduler.take(4, now=0) == [repair_call, probe, live_call, backfill]


def test_a_backfill_gets_every_tenth_call_while_live_rows_wait():
    taken = holding([call(live=False) for _ in range(30)] + live(30)).take(30, now=0)
    assert [position for position, started in enumerate(taken, 1) if not started.is_live] == [10, 20, 30]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["live", "backfill", "repair", "take"]), max_size=60))
def test_every_call_starts_once_and_in_order_within_its_class(steps):
    make = {"live": call, "backfill": lambda: call(live=False), "repair": repair}
    scheduler, added, taken = CallScheduler(), {kind: [] for kind in make}, []
    for step in steps:
        if step in make:
            added[step].append(make[step]())
            scheduler.add(added[step][-1:], now=0)
        elif scheduler.waiting:
            taken += scheduler.take(1, now=0)
    taken += scheduler.take(scheduler.waiting, now=0)
    assert len(taken) == sum(map(len, added.values()))
    for calls in added.values():
        assert [started for started in taken if started in calls] == calls


def test_calls_start_slowly_until_the_provider_has_answered():
    scheduler = holding(live(100))

    def startable(now, in_flight, has_answered=False):
        return scheduler.startable(now, in_flight=in_flight, free_in_process=1000, has_answered=has_answered)

    assert startable(10, in_flight=0) == 4
    assert startable(10.1, in_flight=4) == 0
    assert startable(10.3, in_flight=4) == 4
    assert startable(10.6, in_flight=8) == 8
    assert startable(20, in_flight=0) == 4, "calls that all failed start the doubling again"
    assert startable(20, in_flight=4, has_answered=True) == 100


def test_a_full_process_starts_only_probes_and_repairs():
    assert holding([*live(5), repair()]).startable(0, in_flight=9, free_in_process=0, has_answered=True) == 1


@pytest.mark.parametrize(("free_slots", "rpm", "room"), [(50, None, 51), (50, 1200, 11), (3, 1200, 4), (-2, None, 1)])
def test_with_nothing_waiting_there_is_room_for_what_could_start_at_once(free_slots, rpm, room):
    assert CallScheduler().room(1, free_slots=free_slots, rpm=rpm) == room


def test_waiting_calls_are_topped_up_to_half_a_seconds_worth_once_half_are_gone():
    scheduler = holding(live(40))
    scheduler.take(20, now=10)
    assert scheduler.room(10.1, free_slots=100, rpm=None) == 0
    scheduler.take(10, now=10.2)
    assert scheduler.room(10.3, free_slots=100, rpm=None) == 20
    assert scheduler.room(11, free_slots=100, rpm=None) == 0, "nothing has started lately"


def test_there_is_no_room_until_shortly_before_a_pause_ends():
    scheduler = CallScheduler()
    scheduler.pause_until(30)
    scheduler.pause_until(20)
    assert scheduler.room(29, free_slots=5, rpm=None) == 0
    assert scheduler.room(29.6, free_slots=5, rpm=None) == 6


def test_a_call_that_follows_a_paid_or_refused_call_waits_longer_for_a_permit():
    fresh = call()
    follow_ups = [repair(), packing.probe(CHUNK), structs.replace(call(), is_split=True)]
    follow_ups.append(structs.replace(call(), refusals=1))
    scheduler = holding([fresh, *follow_ups], now=100)
    assert scheduler.longest_wait(now=103) == 3
    assert scheduler.remove(lambda waiting: has_waited_too_long(waiting, now=101)) == []
    assert scheduler.remove(lambda waiting: has_waited_too_long(waiting, now=103)) == [fresh]
    assert len(scheduler.remove(lambda waiting: has_waited_too_long(waiting, now=221))) == 4


def test_chunks_grow_while_their_rows_need_no_calls():
    sizer, sizes = ChunkSizer(), []
    for calls, was_full in (0, True), (0, True), (0, True), (0, True), (100, True), (0, True), (0, False):
        sizer.learn(served=100, calls=calls, was_full=was_full, pack_size=1, bytes_per_row=10)
        sizes.append(sizer.rows(calls=10, free_bytes=10**6, now=0))
    assert sizes == [40, 160, 640, MAX_CHUNK_ROWS, 10, 40, 10]


def test_a_chunk_fits_the_free_memory_and_waits_out_a_rest():
    sizer = ChunkSizer()
    sizer.learn(served=10, calls=10, was_full=True, pack_size=1, bytes_per_row=1000)
    assert [sizer.rows(100, free_bytes, now=0) for free_bytes in (0, 1, 5000)] == [0, 1, 6]
    sizer.rest_until(5)
    assert [sizer.rows(100, 5000, now) for now in (4, 5)] == [0, 6]


def test_a_pipeline_keeps_some_memory_when_another_has_used_up_the_rest():
    process = RequestMemory()
    greedy, modest = RequestMemory(process), RequestMemory(process)
    at_first = modest.free_bytes()
    greedy.add(10**9)
    assert greedy.free_bytes() == 0
    assert 0 < modest.free_bytes() < at_first
    greedy.clear()
    assert modest.free_bytes() == at_first
