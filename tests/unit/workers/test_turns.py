from workers.calls.turns import Turns

BUSY = 0.9


def busy_turns():
    turns = Turns()
    turns.review(0, BUSY)
    return turns


def members(count):
    woken = []
    return [lambda n=n: woken.append(n) for n in range(count)], woken


def test_three_take_a_chunk_and_the_others_follow_in_order():
    turns, (each, woken) = busy_turns(), members(5)
    assert [turns.take(member, 0) for member in each] == [True, True, True, False, False]
    assert not turns.take(each[0], 0), "a holder takes one chunk while others wait"
    woken.clear()
    turns.finish(each[0], 0.1)
    assert (woken, turns.take(each[0], 0.1), turns.take(each[3], 0.1)) == ([3], False, True)
    turns.finish(each[1], 0.2)
    turns.withdraw(each[4], 0.2)
    assert woken == [3, 4, 0]


def test_holders_that_never_finish_do_not_keep_the_others_waiting():
    turns, (each, _) = busy_turns(), members(7)
    for member in each:
        turns.take(member, 0)
    turns.review(2, BUSY)
    turns.review(4, BUSY)
    assert turns.take(each[6], 4)


def test_quick_turns_grow_and_overdue_ones_shrink():
    turns, (each, _) = busy_turns(), members(9)
    assert turns.take(each[0], 0)
    assert turns.least_calls == 0, "nobody is waiting"
    for member in each[1:]:
        turns.take(member, 0)
    first = turns.least_calls
    turns.finish(each[0], 0.1)
    assert turns.least_calls == 2 * first
    turns.review(2, BUSY)
    assert turns.least_calls == first // 4


def test_a_worker_with_cpu_to_spare_lets_every_pipeline_go_ahead():
    turns, (each, woken) = busy_turns(), members(5)
    for member in each:
        turns.take(member, 0)
    woken.clear()
    turns.review(0.1, 0.1)
    assert sorted(woken) == [3, 4]
    assert all(turns.take(member, 0.1) for member in each)
