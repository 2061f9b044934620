"""How many workers a backlog needs."""

import pytest

from workers.calls.worker_count import Reading, WorkerCount


class Worker:
    """Claims a full chunk four times a second."""

    def __init__(self):
        self.count = WorkerCount()
        self.now = self.limited_seconds = self.cpu_seconds = 0.0

    def work(self, seconds, *, workers, limited=1.0, cpu=0.1, fullness=0.0):
        for _ in range(round(seconds * 4)):
            self.now += 0.25
            self.limited_seconds += limited / 4
            self.cpu_seconds += cpu / 4
            self.count.note(Reading(self.now, self.limited_seconds, self.cpu_seconds, fullness, workers))
        return self.count.enough(self.now)


def test_two_workers_are_enough_while_a_limit_holds_the_calls_back():
    assert Worker().work(3, workers=2) == 2
    assert Worker().work(3, workers=32, cpu=0.02) == 2


@pytest.mark.parametrize("load", [{"cpu": 0.2}, {"fullness": 0.2}])
def test_as_many_workers_stay_as_the_load_fills(load):
    assert Worker().work(3, workers=32, **load) == 10


def test_a_worker_that_is_nearly_full_asks_for_help_before_the_limit_goes_unused():
    assert Worker().work(3, workers=2, cpu=0.9) == 3


@pytest.mark.parametrize(("limited", "enough"), [(0, 8), (0.5, 4), (0.85, 3)])
def test_more_workers_join_the_longer_the_limit_goes_unused(limited, enough):
    assert Worker().work(1.5, workers=2, limited=limited) == enough


def test_workers_that_were_needed_stay_longer_after_each_shortage():
    worker, stays = Worker(), []
    worker.work(0.5, workers=2)
    for _ in range(3):
        worker.work(1, workers=2, limited=0)
        began = worker.now
        while worker.work(1, workers=8) == 8:
            pass
        stays.append(worker.now - began)
    assert stays == [2, 8, 32]


def test_a_worker_names_no_number_at_first_or_after_a_break():
    worker = Worker()
    assert worker.work(0.75, workers=2) is None
    assert worker.work(1, workers=2) == 2
    worker.now += 60
    assert worker.count.enough(worker.now) is None
    assert worker.work(0.75, workers=2) is None
    # The break does not count as time in which the limit went unused.
    assert worker.work(0.75, workers=2) == 2
    worker.count.forget()
    assert worker.count.enough(worker.now) is None
