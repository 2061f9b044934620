"""The JSON Schema accepts what Rowmill accepts from a file, and finds the mistakes that an editor should show."""

import re
from pathlib import Path

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from registry.kinds.declaration_schema import declaration_schema
from registry.kinds.drafts import draft_from, read_drafts

ROOT = Path(__file__).parents[4]
ENRICH = {"name": "a", "kind": "enrich", "source": "s", "target": "t"}
ROLLUP = ENRICH | {"kind": "aggregate"}
SQL = {"name": "a", "kind": "sql"}
READ = {"name": "rows", "type": "read", "table": "t"}


def job(**step):
    return {"name": "a", "kind": "job", "steps": [READ, {"name": "it"} | step]}


@pytest.fixture(scope="module")
def validator():
    return jsonschema_rs.validator_for(declaration_schema())


def faults(validator, declaration):
    return [(error.instance_path, error.message) for error in validator.iter_errors(declaration)]


@pytest.mark.system
def test_every_declaration_of_the_examples_and_the_manual_is_accepted(validator):
    texts = [path.read_text() for folder in ("examples", "rowmill/demo") for path in (ROOT / folder).rglob("*.yaml")]
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        texts += re.findall(r"^```yaml\n(name:.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    found = [each for text in texts for each in YAML(typ="safe", pure=True).load_all(text) if "kind" in each]
    assert len(found) > 40
    assert {each["name"]: problems for each in found if (problems := faults(validator, each))} == {}


@pytest.mark.parametrize(
    "declaration",
    [
        ENRICH | {"trigger": "change", "budget": "unlimited", "filter": None, "generation": 3, "$schema": "x"},
        ENRICH | {"capture": {"cursor": "at", "key": "id"}, "budget": {"usd": 0.5, "calls": "1_000"}},
        ENRICH | {"transform": {"model": "a/b", "fallback": "c/d, e/f", "request_template": '{"messages": []}'}},
        ENRICH | {"transform": {"type": "python", "version": 2, "outputs": [{"column": "c", "min": 0.5}]}},
        ENRICH | {"transform": {"outputs": [{"column": "c", "values": {"yes": "Good", "no": None, "one": 1}}]}},
        ROLLUP | {"group_by": "shop"},
        ROLLUP | {"group_by": {"column": "at", "period": "day"}},
        ROLLUP | {"group_by": ["shop", {"column": "at", "period": "day", "as": "day"}]},
        SQL | {"sources": {"o": "orders"}, "vars": {"n": 1}, "validate": {"t": {"unique": ["a", ["b", "c"]]}}},
        job(type="wait", duration="1s", depends_on="rows"),
        job(type="wait", duration="1s", depends_on=["rows"]),
        job(type="check", of="rows.rows", comparison="is", value=True),
        job(type="upsert", input="rows", table="u", key="id"),
    ],
)
def test_a_shorthand_that_rowmill_takes_is_accepted(validator, declaration):
    draft_from(declaration)
    assert faults(validator, declaration) == []


def test_any_field_may_hold_a_variable(validator):
    filled = {"budget": {"calls": "${CALLS}"}, "trigger": "${TRIGGER}", "transform": {"outputs": "${OUTPUTS}"}}
    assert faults(validator, ENRICH | filled) == []


@pytest.mark.parametrize(
    "declaration",
    [
        {"name": "a"},
        ENRICH | {"kind": "enrichment"},
        ENRICH | {"sorce": "s"},
        ENRICH | {"trigger": "chnge"},
        ENRICH | {"transform": {"reasoning": "some"}},
        ENRICH | {"transform": {"outputs": [{"colum": "c"}]}},
        ENRICH | {"advanced": {"rows_per_call": 101}},
        ENRICH | {"budget": {"calls": "many"}},
        SQL | {"validate": {"t": {"not_nul": ["a"]}}},
        job(type="wiat"),
        job(type="wait"),
        job(type="wait", duration="1s", table="t"),
    ],
)
def test_a_mistake_is_found(validator, declaration):
    assert faults(validator, declaration)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"$schema": "./rowmill.schema.json", "name": "a", "kind": "sql"}'),
        ("a.yaml", "$schema: ./rowmill.schema.json\nname: a\nkind: sql"),
    ],
)
def test_a_schema_line_and_a_schema_file_are_passed_over(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "rowmill.schema.json").write_text('{"type": "object"}')
    assert [draft.as_written() for draft in read_drafts([tmp_path])] == [SQL]
