"""Checking a declaration while it is being written."""

from zoneinfo import ZoneInfo

import pytest

from registry.errors import NotFound
from registry.operations import drafting, table_samples

pytestmark = pytest.mark.system


def places(db, written):
    return [tuple(problem.at) for problem in drafting.outline(db, written).located_problems]


@pytest.mark.parametrize(
    ("fields", "at"),
    [
        ({"source": "no_such_table"}, ("source",)),
        ({"filter": "bodi <> ''"}, ("filter",)),
        ({"transform": {"model": "nobody/model"}}, ("transform", "model")),
        ({"transform": {"prompt": "{{bodi}}"}}, ("transform", "prompt")),
        ({"trigger": {"cron": "0 24 * * *"}}, ("trigger", "cron")),
        ({"trigger": {"cron": "daily", "timezone": "Berlin"}}, ("trigger", "timezone")),
        ({"trigger": {"every": "7m"}}, ("trigger", "every")),
        ({"trigger": {"every": "1h", "hours": "8-25"}}, ("trigger", "hours")),
        ({"trigger": {"every": "1h", "weekdays": "workdays"}}, ("trigger", "weekdays")),
    ],
)
def test_a_problem_of_an_enrichment_is_placed_at_its_field(fleet, fields, at):
    pipe = fleet.pipe()
    assert places(fleet.db, pipe.declaration) == []
    assert places(fleet.db, pipe.edit(**fields).declaration) == [at]


def test_a_sql_pipeline_is_checked_as_deploying_would_and_nothing_stays(fleet):
    flow = fleet.flow("CREATE TABLE @orders (customer int); CREATE TABLE @mine (customer int)")
    flow.edit(sql="\nCREATE OR REFRESH TABLE @out KEY (custmer) AS SELECT customer FROM @orders")
    found = drafting.outline(fleet.db, flow.written)
    (problem,) = found.located_problems
    assert (problem.at, problem.line, "custmer" in problem.message) == (["sql"], 2, True)
    assert found.parts[0].columns == {"customer": "integer"}

    assert places(fleet.db, flow.edit(sql="CREATE OR REFRESH TABLE @mine AS TABLE @orders").written) == [("sql",)]
    assert places(fleet.db, flow.edit(sql="CREATE OR REFRESH TABLE @out AS TABLE @orders").written) == []
    assert flow.value("SELECT to_regclass('@out')") is None
    assert flow.value("SELECT count(*) FROM rowmill.outputs WHERE pipeline = %s", flow.name) == 0


def test_a_job_may_not_name_an_unknown_pipeline_or_start_a_loop(fleet):
    first = fleet.flow(steps=[{"name": "nap", "type": "wait", "duration": "1s"}]).apply()
    first.beside("second", steps=[{"name": "call", "type": "job", "job": "@main"}]).apply()
    first.edit(steps=[{"name": "call", "type": "pipeline", "pipeline": "@nothing"}])
    assert places(fleet.db, first.written) == [("steps", 0)]
    first.edit(steps=[{"name": "call", "type": "job", "job": "@second"}])
    assert "in a loop" in drafting.outline(fleet.db, first.written).problems[0]


def test_columns_and_firings_are_given_while_another_field_is_half_written(fleet):
    upstream = fleet.pipe().run()
    trigger = {"cron": "30 2 * * *", "timezone": "Asia/Tokyo"}
    reader = fleet.pipe(columns=None, source=upstream.source, trigger=trigger, transform={"inputs": {"new": {}}})
    found = drafting.outline(fleet.db, reader.declaration)
    assert found.declaration is None
    assert (found.columns["body"], found.columns[f"{upstream.target}.echo"]) == ("text", "text")
    assert [f"{at.astimezone(ZoneInfo(found.timezone)):%H:%M}" for at in found.next_firings] == ["02:30"] * 5


def test_only_the_listed_tables_can_be_sampled_and_long_values_are_marked(fleet):
    pipe = fleet.pipe()
    pipe.insert(9, "repeat('x', 3000)")
    sample = table_samples.first_rows(fleet.db, pipe.source)
    assert [row[1] for row in sample.rows] == ["x" * 2048 + "…"] * 5
    for table in "rowmill.tokens", "pg_authid", "no such":
        with pytest.raises(NotFound):
            table_samples.first_rows(fleet.db, table)
