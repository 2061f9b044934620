"""When people are told of trouble, with the time passed in."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from registry.notifications.episodes import DISABLED, Check, Observation, advance
from registry.notifications.events import Trouble

START = datetime(2030, 1, 1, tzinfo=UTC)
PAUSED = Trouble("paused", "is paused", "the provider fails", "Wait.", "/page")
HELD = Trouble("held", "is held", "a column is gone", "Add it.", "/page")
STOPPED = Trouble("not_running", "is not running", "no worker", "Start one.", "/page", grace_seconds=60)


class Pipeline:
    """A pipeline that is checked every five seconds."""

    def __init__(self):
        self.episode, self.now, self.checking_since, self.told = None, START, START, []

    def stays(self, trouble, seconds=5, recipients=("ops",), fate=None):
        for _ in range(seconds // 5):
            check = Check(self.now, self.checking_since, 5, "http://console")
            self.episode, event, to = advance(self.episode, Observation(1, "p", recipients, trouble, fate), check)
            self.told += [(recipient, event.summary) for recipient in to]
            self.now += timedelta(seconds=5)
        return self

    @property
    def summaries(self):
        return [summary for _, summary in self.told]


def test_trouble_is_told_once_when_it_starts_and_once_when_it_ends():
    assert Pipeline().stays(None, 60).stays(PAUSED, 600).stays(None, 600).summaries == ["is paused", "has recovered"]


def test_a_moment_without_trouble_is_no_recovery():
    assert Pipeline().stays(PAUSED).stays(None).stays(PAUSED).summaries == ["is paused"]


def test_each_kind_of_trouble_is_told_once_in_an_episode():
    assert Pipeline().stays(PAUSED).stays(HELD).stays(PAUSED).stays(HELD).summaries == ["is paused", "is held"]


def test_a_disabled_pipeline_is_not_said_to_have_recovered():
    assert Pipeline().stays(PAUSED).stays(None, 10, fate=DISABLED).summaries == ["is paused", "was disabled"]


def test_a_new_recipient_hears_of_trouble_that_goes_on_and_a_removed_one_hears_no_more():
    pipeline = Pipeline().stays(PAUSED).stays(PAUSED, 10, ["ops", "team"]).stays(None, 10, ["team"])
    assert pipeline.told == [("ops", "is paused"), ("team", "is paused"), ("team", "has recovered")]


def test_a_restart_of_the_fleet_is_not_told_however_long_beat_was_away():
    pipeline = Pipeline().stays(STOPPED, 30)
    pipeline.now = pipeline.checking_since = START + timedelta(days=1)
    assert pipeline.stays(STOPPED, 30).stays(None, 60).told == []
    assert pipeline.stays(STOPPED, 70).summaries == ["is not running"]


@pytest.mark.parametrize("seed", range(5))
def test_a_pipeline_that_flaps_for_hours_causes_few_messages_and_the_last_is_true(seed):
    pipeline, choose = Pipeline(), random.Random(seed).choice
    for _ in range(60):
        pipeline.stays(PAUSED, choose([5, 30, 120])).stays(None, choose([5, 30, 200]))
    assert len(pipeline.told) <= 5
    pipeline.stays(None, 3700)
    assert pipeline.summaries == ["is paused", "has recovered"] * (len(pipeline.told) // 2)
    assert pipeline.stays(None, 3600).episode is None
