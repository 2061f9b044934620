"""Every kind of pipeline writes its schedule in the same way."""

import pytest

from registry.errors import Invalid
from registry.kinds.registered import parse_declaration
from registry.languages.cron import Schedule

KINDS = {"enrich": {"target": "t"}, "aggregate": {"target": "t"}, "sql": {}, "job": {}}


def scheduled(kind, **fields):
    return parse_declaration({"name": "n", "kind": kind, "trigger": {"kind": "schedule"} | fields} | KINDS[kind])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("fields", "cron"),
    [
        ({"cron": "hourly"}, "0 0 * * * *"),
        ({"cron": " @Daily"}, "0 0 0 * * *"),
        ({"cron": "weekly"}, "0 0 0 * * mon"),
        ({"cron": "monthly"}, "0 0 0 1 * *"),
        ({"cron": "30 2 * * mon-fri"}, "0 30 2 * * mon-fri"),
        ({"cron": "*/5  * * * * *"}, "*/5  * * * * *"),
        ({"cron": "0 0 0 13 * fri"}, "0 0 0 13 * fri"),
        ({"every": "15m", "hours": "8-18", "weekdays": "mon-fri"}, "0 */15 8-18 * * mon-fri"),
        ({"every": "1h"}, "0 0 0-23 * * *"),
        ({"every": "6h"}, "0 0 0-23/6 * * *"),
    ],
)
def test_a_schedule_is_planned_as_six_fields_and_stored_as_written(kind, fields, cron):
    declaration = scheduled(kind, **fields, timezone="Europe/Berlin")
    assert declaration.trigger.schedule == Schedule(cron, "Europe/Berlin")
    assert declaration.as_written()["trigger"] == {"kind": "schedule", **fields, "timezone": "Europe/Berlin"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cron": "yearly"}, "should be hourly, daily, weekly, monthly, or five or six fields"),
        ({"cron": "0 24 * * *"}, "the hour field '24' is not valid"),
        ({"cron": "0 0 13 * fri"}, "write '0 0 0 13 * fri' if both must match"),
        ({"cron": "daily", "every": "1h"}, "needs either cron, or every"),
        ({"cron": "daily", "weekdays": "mon"}, "needs either cron, or every"),
        ({"hours": "8-18"}, "needs either cron, or every"),
        ({"every": "7m"}, "minutes that divide an hour"),
        ({"every": "1h", "hours": "8-25"}, "the hour field '8-25' is not valid"),
    ],
)
def test_a_bad_schedule_is_refused(kind, fields, message):
    with pytest.raises(Invalid) as refusal:
        scheduled(kind, **fields)
    assert message in str(refusal.value)


def test_only_an_enrichment_has_a_default_schedule():
    def lacking(declaration):
        return [problem.at for problem in declaration.missing_fields()]

    assert scheduled("enrich").trigger.schedule == Schedule("0 * * * * *", "UTC")
    assert ("trigger",) in lacking(scheduled("aggregate"))
    assert ("trigger",) not in lacking(scheduled("aggregate", every="5m"))
    for kind in "sql", "job":
        with pytest.raises(Invalid, match="needs either cron, or every"):
            scheduled(kind)
