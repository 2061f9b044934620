"""Replies that are larger, or that claim more tokens, than their request allows."""

import json
from pathlib import Path

import psutil
import pytest

from registry.operations import control

IMAGE = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "{{body}}"}}]}]}


def answer_of(characters):
    return json.dumps({"echo": "x" * characters})


@pytest.mark.system
@pytest.mark.parametrize("provider", ["sim", "claude"])
@pytest.mark.parametrize("characters", [20_000, 3_000_000], ids=["over the cap", "over the limit for a body"])
@pytest.mark.parametrize("batch", [False, True], ids=["live", "batch"])
def test_an_answer_that_its_cap_cannot_hold_is_not_written(priced, provider, characters, batch):
    pipe = priced(4, provider=provider, transform={"params": {"max_tokens": 100}})
    pipe.behave({"contains": "row 2", "answer": answer_of(characters)})
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, batch=batch)
    pipe.wait().assert_exact("id <> 2")
    (letter,) = pipe.letters
    assert "the reply is larger than the request's max_tokens allows" in letter.error


@pytest.mark.system
def test_a_huge_reply_is_never_held_in_memory(site):
    worker, _ = site.start()
    pipe = site.pipe(2).run()
    pipe.behave({"contains": "row 3", "answer": answer_of(30_000_000)})
    before = psutil.Process(worker.pid).memory_info().rss
    pipe.insert(2)
    pipe.wait().assert_exact("id <> 3")
    assert peak_memory(worker.pid) < before + 20_000_000


def peak_memory(pid):
    with Path(f"/proc/{pid}/status").open() as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


@pytest.mark.parametrize("batch", [False, True], ids=["live", "batch"])
def test_usage_beyond_what_a_request_allows_is_booked_at_its_reservation(priced, batch):
    pipe = priced(2, budget={"usd": 5}, transform={"params": {"max_tokens": 4096}})
    pipe.behave(input_tokens=900_000_000)
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, batch=batch)
    status = pipe.wait().status
    assert (status.status, len(pipe.written)) == ("running", 2)
    assert 0.04 < status.spend_today.usd < 0.09


def test_the_true_bill_of_an_image_is_believed(priced):
    pipe = priced(1, transform={"prompt": None, "request_template": IMAGE})
    pipe.behave(input_tokens=50_000)
    assert pipe.run().status.spend_today.usd == pytest.approx(pipe.bill())
