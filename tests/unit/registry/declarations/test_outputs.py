"""Declaring structured outputs, lists and write-back."""

import pytest

from registry.errors import RowmillError

HEAD = """\
name: p
kind: enrich
source: reviews
target: labels
transform:
  model: a/b
  prompt: "{{body}}"
  outputs:
"""


def test_a_bad_schema_gets_one_message_with_its_file_and_line(read):
    text = """\
    - column: details
      schema:
        type: object
        properties:
          price:
            type: number
            minimun: 0.50
"""
    with pytest.raises(RowmillError) as raised:
        read(HEAD + text)
    (line,) = [line for line in str(raised.value).splitlines() if line.strip().startswith("p.yaml")]
    assert "p.yaml:15: transform.outputs[0].schema.properties.price.minimun: is not a keyword" in line

    (output,) = read(HEAD + text.replace("minimun", "minimum")).transform.outputs
    assert output.as_written()["schema"]["properties"]["price"] == {"type": "number", "minimum": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{column: a, min: 5, max: 1}", "min: is above max"),
        ("{column: a, max: lots}", "max: should be a number"),
        ("{column: a, values: {b: [c]}}", "values.b: should be a text"),
        ("{column: a, schema: {}}", "schema: says nothing"),
        ("{column: a, schema: {type: string}, values: [b]}", "values: has no meaning beside schema"),
        ("{type: text}", "column: is required"),
        ("{table: a}", "outputs: is required"),
        ("{table: a, max: 3, outputs: [{column: b}]}", "write max_items"),
        ("{table: a, max_items: 1001, outputs: [{column: b}]}", "max_items: should be less than or equal to 1000"),
        ("{table: a, outputs: [{column: position}]}", "numbers the list's items"),
        ("{table: a, outputs: [{table: b, outputs: [{column: c}]}]}", "cannot have one of its own"),
        ("{table: s.a, outputs: [{column: b}]}\n    - {column: a}", "two outputs write 'a'"),
        ("{column: mood}\nwrite_back: [mod]", "write_back[0]: 'mod' is not an output; did you mean"),
    ],
)
def test_a_contradiction_is_named(read, text, message):
    with pytest.raises(RowmillError) as raised:
        read(f"{HEAD}    - {text}\n")
    assert message in str(raised.value)
