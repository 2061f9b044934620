"""Outputs with a schema, limits, described values or a composite type."""

import pytest

from registry.db.statements import as_json
from registry.errors import RowmillError
from registry.operations import preview, trying
from registry.state import pipelines
from registry.transforms.chat.answers import answer_schema

DETAILS = {
    "type": "object",
    "properties": {
        "echo": {"type": "string"},
        "parts": {"type": "array", "maxItems": 3, "items": {"$ref": "#/$defs/part"}},
        "note": {"type": "string"},
    },
    "required": ["echo", "parts"],
    "$defs": {
        "part": {
            "type": "object",
            "properties": {"size": {"enum": ["S", "L"]}, "count": {"type": "integer", "minimum": 1, "maximum": 9}},
            "required": ["size", "count"],
        }
    },
}


def asked(pipe):
    return pipe.recorded[0]["body"]["response_format"]["json_schema"]["schema"]["properties"]


@pytest.mark.parametrize("provider", ["sim", *(pytest.param(p, marks=pytest.mark.system) for p in ("claude", "azure"))])
def test_nested_values_are_stored_as_json(fleet, provider):
    outputs = [{"column": "details", "schema": DETAILS}, {"column": "stars", "type": "integer", "min": 1, "max": 5}]
    pipe = fleet.pipe(40, provider=provider, transform={"outputs": outputs}, advanced={"rows_per_call": 4}).run()
    assert pipe.letters == []
    for key, details in pipe.sql("SELECT id, details FROM {target}"):
        assert details["echo"] == f"row {key}"
        assert {part["size"] for part in details["parts"]} <= {"S", "L"}
        assert isinstance(details.get("note", ""), str)
    assert 0 < pipe.value("SELECT count(*) FROM {target} WHERE details ? 'note'") < 40


@pytest.mark.system
def test_an_answer_outside_its_limits_is_repaired_or_becomes_a_dead_letter(fleet):
    outputs = [{"column": "stars", "type": "integer", "min": 1, "max": 5}, {"column": "extra", "type": "jsonb"}]
    pipe = fleet.pipe(3, transform={"outputs": outputs})
    pipe.behave(
        {"contains": "row 1", "repair": False, "answer": '{"stars": 9, "extra": "{}"}'},
        {"contains": "row 2", "answer": '{"stars": 4, "extra": "4,"}'},
        record=True,
    )
    pipe.run()
    assert pipe.sql("SELECT id, stars <= 5, jsonb_typeof(extra) FROM {target} ORDER BY 1") == [
        (1, True, "object"),
        (3, True, "object"),
    ]
    (letter,) = pipe.letters
    assert (letter.key, letter.stage) == (2, "validate")
    assert "extra should be valid JSON" in letter.error
    assert any("stars should be at most 5" in str(call["body"]["messages"]) for call in pipe.recorded)


@pytest.mark.system
def test_values_are_described_to_the_model(fleet):
    pipe = fleet.pipe(2)
    pipe.sql("CREATE TYPE {target}_size AS ENUM ('S', 'L')")
    outputs = [
        {"column": "mood", "description": "How they feel", "values": {"good": "Would buy again", "bad": None}},
        {"column": "stars", "type": "integer", "values": {1: "Worst", 5: "Best"}},
        {"column": "size", "type": f"{pipe.target}_size", "values": {"L": "Over a metre"}},
    ]
    pipe.behave(record=True)
    pipe.edit(transform={"outputs": outputs}).run()
    assert asked(pipe) == {
        "mood": {"type": "string", "enum": ["good", "bad"], "description": "How they feel\ngood: Would buy again"},
        "stars": {"type": "integer", "enum": [1, 5], "description": "1: Worst\n5: Best"},
        "size": {"type": "string", "enum": ["S", "L"], "description": "L: Over a metre"},
    }


@pytest.mark.system
@pytest.mark.parametrize("is_own_target", [True, False])
def test_a_composite_type_is_asked_for_as_an_object(fleet, is_own_target):
    pipe = fleet.pipe(5)
    place = f"{pipe.target}_place"
    pipe.sql(f"CREATE TYPE {place} AS (echo text, floor smallint, since date, extra jsonb)")
    if is_own_target:
        pipe.sql(f"CREATE TABLE {{target}} (id bigint PRIMARY KEY, home {place}, others {place}[])")
    pipe.behave(record=True)
    outputs = [{"column": "home", "type": place}, {"column": "others", "type": f"{place}[]"}]
    pipe.edit(transform={"outputs": outputs}).run()

    assert list(asked(pipe)["home"]["properties"]) == ["echo", "floor", "since", "extra"]
    read = f"(home::{place}).echo, jsonb_typeof((home::{place}).extra), (others[1]::{place}).floor > 0"
    assert pipe.sql(f"SELECT {read} FROM {{target}} WHERE id = 3") == [("row 3", "object", True)]
    assert trying.try_rows(pipe.db, "test", pipe.name).failed == 0


@pytest.mark.system
def test_a_schema_that_providers_cannot_enforce_is_asked_for_as_text_and_checked_here(fleet):
    schema = {"type": "object", "additionalProperties": {"type": "integer"}}
    pipe = fleet.pipe(2, transform={"outputs": [{"column": "counts", "schema": schema}]})
    pipe.behave(
        {"contains": "row 1", "answer": '{"counts": "{\\"a\\": 1}"}'},
        {"contains": "row 2", "answer": '{"counts": "{\\"a\\": \\"x\\"}"}'},
    )
    pipe.run()
    assert pipe.sql("SELECT id, counts FROM {target}") == [(1, {"a": 1})]
    assert 'at a, "x" is not of type "integer"' in pipe.letters[0].error
    assert "The provider cannot enforce a schema" in [note.title for note in preview.preview(pipe.db, pipe.name).notes]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"column": "a", "type": "text", "schema": {"type": "string"}}, "schema needs a column of type jsonb"),
        ({"column": "a", "max": 3}, "min and max limit a number"),
        ({"column": "a", "type": "smallint", "max": 99999}, "its max should lie between"),
        ({"column": "a", "max_items": 3}, "limit an array"),
        ({"table": "nowhere.a", "outputs": [{"column": "b"}]}, "there is no schema 'nowhere'"),
        ({"table": "a", "outputs": [{"column": "id"}]}, r"outputs\[0\].outputs\[0\]: 'id' is part of the target's key"),
    ],
)
def test_an_output_that_does_not_fit_its_column_is_refused(shared_site, output, message):
    with pytest.raises(RowmillError, match=message):
        shared_site.pipe(transform={"outputs": [output]}).apply()


def test_a_deployed_composite_output_keeps_its_request_until_it_is_edited(shared_site):
    def asked_as():
        with pipe.db.transaction() as tx:
            pipeline = pipelines.named(tx, pipe.name)
        return answer_schema(pipeline.deployed.per_row.outputs)["properties"]["home"]["type"], pipeline.question_since

    pipe = shared_site.pipe()
    pipe.sql("CREATE TYPE {target}_place AS (city text)")
    pipe.edit(transform={"outputs": [{"column": "home", "type": f"{pipe.target}_place"}]}).apply(enable=False)
    # This is the plan as the first release stored it.
    plan = pipe.value("SELECT plan FROM rowmill.pipelines WHERE name = %s", pipe.name)
    del plan["recipe"]["outputs"][0]["fields"]
    pipe.sql("UPDATE rowmill.pipelines SET plan = %s WHERE name = %s", as_json(plan), pipe.name)
    released = asked_as()

    pipe.apply()
    assert asked_as() == released == ("string", released[1])
    pipe.edit(description="Edited").apply()
    assert asked_as()[0] == "object"
