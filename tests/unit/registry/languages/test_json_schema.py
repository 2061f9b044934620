"""Checking a user's JSON schema, restating it for providers, and validating values by it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from registry.db.statements import as_json
from registry.errors import Invalid
from registry.languages.json_schema.checking import MAX_DEPTH, checked
from registry.languages.json_schema.strict import strict_form
from registry.languages.json_schema.validating import Validator
from registry.transforms.per_row.values import decode_json
from rowmill.testing.simulator.answers import generator_for

SCALARS = [
    {"type": "string", "maxLength": 12},
    {"type": "string", "format": "date"},
    {"type": "integer", "minimum": 10, "maximum": 20},
    {"type": "number", "maximum": 0.5},
    {"type": ["boolean", "null"]},
    {"enum": ["a", "b", None]},
    {"const": 3},
]


def objects(parts):
    def with_required(properties):
        required = st.lists(st.sampled_from(list(properties)), unique=True)
        return required.map(lambda names: {"type": "object", "properties": properties, "required": names})

    return st.dictionaries(st.sampled_from("abcd"), parts, min_size=1).flatmap(with_required)


SCHEMAS = st.recursive(
    st.sampled_from(SCALARS),
    lambda parts: st.one_of(
        objects(parts),
        parts.map(lambda part: {"type": "array", "items": part, "minItems": 1, "maxItems": 2}),
        objects(parts).map(lambda part: {"anyOf": [part, {"type": "null"}]}),
    ),
    max_leaves=6,
)


def nested(levels):
    return {"type": "array", "items": nested(levels - 1)} if levels else {"type": "string"}


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(objects(SCHEMAS), st.text(min_size=1, max_size=8))
def test_what_a_provider_makes_of_the_strict_form_is_stored_as_the_schema_says(schema, subject):
    provider = generator_for(as_json(strict_form(checked(schema))).encode(), "openai")
    stored = Validator(checked(schema)).valid(decode_json(provider.single(subject)))
    Draft202012Validator(schema).validate(stored)


def test_a_schema_from_pydantic_is_accepted():
    class Part(BaseModel):
        count: int = Field(ge=1, description="How many")

    class Order(BaseModel):
        part: Part = Field(description="The first part")
        note: str | None = None

    count = {"type": "integer", "minimum": 1, "description": "How many (At least 1.)"}
    part = {"type": "object", "properties": {"count": count}, "required": ["count"], "additionalProperties": False}
    assert strict_form(checked(Order.model_json_schema()))["properties"] == {
        "part": part | {"description": "The first part"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    }


@pytest.mark.parametrize(
    "schema", [{"type": "object"}, {"type": "array"}, {"type": "array", "prefixItems": [True]}, {"enum": [[1]]}]
)
def test_an_open_schema_has_no_strict_form(schema):
    assert strict_form(checked(schema)) is None


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "object", "propertes": {}}, "propertes: is not a keyword of JSON Schema; did you mean"),
        ({"properties": {"a": {"type": "text"}}}, "properties.a.type: should be one of object, array, string"),
        ({"properties": {"a": "string"}}, "properties.a: should be a schema"),
        ({"type": ["string", None]}, 'type: needs quotes around "null"'),
        ({"properties": {"name": {}}, "required": ["nam"]}, "required[0]: 'nam' is not among the properties"),
        ({"properties": {}, "required": True}, 'required: true is not of type "array"'),
        ({"pattern": "("}, 'pattern: "(" is not a "regex"'),
        ({"format": "zip"}, "format: should be a format such as"),
        ({"minimum": 5, "maximum": 1}, "minimum: is above maximum"),
        ({"maxItems": 1001}, "maxItems: is above 1,000"),
        ({"$ref": "other.json"}, "$ref: should be #/$defs/NAME"),
        (
            {"$ref": "#/$defs/a", "$defs": {"a": {"items": {"$ref": "#/$defs/a"}}}},
            "$defs.a.items.$ref: refers to itself",
        ),
        (nested(MAX_DEPTH + 1), f"{'items.' * (MAX_DEPTH - 1)}items: is nested too deeply"),
    ],
)
def test_a_bad_schema_has_one_problem(schema, message):
    with pytest.raises(Invalid) as raised:
        checked(schema)
    (problem,) = raised.value.problems
    assert str(problem).startswith(message)


def test_a_schema_may_reach_the_limits_and_references_cannot_pass_them():
    assert checked(nested(MAX_DEPTH)) == nested(MAX_DEPTH)
    doubling = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {"type": "null"}}
    with pytest.raises(Invalid, match="is too large"):
        checked({"$ref": "#/$defs/d0", "$defs": doubling})


def test_a_fault_names_its_place_and_no_list_is_longer_than_the_limit():
    validator = Validator({"properties": {"a": {"items": {"maximum": 3}}}})
    with pytest.raises(ValueError, match=r"^at a\[1\], 4 is greater than the maximum of 3$"):
        validator.valid({"a": [1, 4]})
    assert validator.valid({"a": [1] * 1000})
    with pytest.raises(ValueError, match="a list has more than 1,000 items"):
        validator.valid({"b": [[1] * 1001]})
