"""A declaration that its provider would reject is refused by `check` and `apply`."""

import json

import pytest

from registry.errors import RowmillError
from rowmill.cli import declarations as commands

SETTINGS = """
providers.azure = {api = "azure", base_url = "https://mine.openai.azure.com"}
providers.loose = {api = "anthropic", base_url = "https://models.test", json_mode = true}
"""


def columns(count, **fields):
    return [{"column": f"c{n}", **fields} for n in range(count)]


def values(count, length=1):
    return [str(n).rjust(length, "x") for n in range(count)]


def nested(levels):
    return {"type": "object", "properties": {"a": nested(levels - 1)}} if levels else {"type": "string"}


@pytest.fixture
def check(write):
    write("rowmill.toml", SETTINGS)

    def check(model, outputs, rows_per_call=1, **fields):
        transform = {"model": model, "prompt": "{{body}}", "outputs": outputs, **fields}
        declaration = {"name": "p", "kind": "enrich", "source": "s", "target": "t", "trigger": {"kind": "change"}}
        declaration |= {"transform": transform, "advanced": {"rows_per_call": rows_per_call}}
        commands.check([write("p.json", json.dumps(declaration))])

    return check


@pytest.mark.parametrize(
    ("model", "within", "beyond", "problem"),
    [
        ("openai/m", columns(2, values=values(500)), columns(2, values=values(501)), "1,002 values .* allows 1,000"),
        ("openai/m", columns(1, values=values(250, 70)), columns(1, values=values(251, 70)), "17,570 characters"),
        ("openai/m", columns(4, values=values(100, 290)), columns(5, values=values(100, 290)), "allows 120,000"),
        ("azure/m", columns(100), columns(101), "101 fields, and Azure allows 100"),
        ("azure/m", columns(1, schema=nested(4)), columns(1, schema=nested(5)), "6 levels"),
        ("anthropic/m", columns(16, nullable=True), columns(17, nullable=True), "17 nullable fields"),
    ],
)
def test_check_refuses_a_schema_just_beyond_a_limit(check, model, within, beyond, problem):
    check(model, within)
    with pytest.raises(RowmillError, match=problem):
        check(model, beyond)
    check("ollama/m", beyond)
    check("loose/m", beyond)


def test_packs_child_tables_and_fallbacks_count_too(check):
    with pytest.raises(RowmillError, match="101 fields"):
        check("azure/m", columns(99), rows_per_call=5)
    with pytest.raises(RowmillError, match="101 fields"):
        check("azure/m", [{"table": "items", "outputs": columns(100)}])
    with pytest.raises(RowmillError, match="the schema for azure/m"):
        check("openai/m", columns(101), fallback=["azure/m"])


def test_a_thinking_budget_needs_room_in_the_cap(check):
    with pytest.raises(RowmillError, match="at least 1,025 to reason"):
        check("anthropic/claude-haiku-4-5", columns(1), reasoning="low", params={"max_tokens": 500})
    with pytest.raises(RowmillError, match=r"contradicts transform\.reasoning"):
        check("openai/m", columns(1), reasoning="low", params={"reasoning_effort": "high"})


def test_apply_also_counts_the_labels_of_an_enum_type(fleet):
    pipe = fleet.pipe(provider="azure")
    labels = ", ".join(f"'{value}'" for value in values(1001))
    pipe.sql(f"CREATE TYPE {pipe.name}_kind AS ENUM ({labels})")
    with pytest.raises(RowmillError, match=r"1,001 values .* Azure allows 1,000"):
        pipe.edit(transform={"outputs": [{"column": "kind", "type": f"{pipe.name}_kind"}]}).apply()


@pytest.mark.system
@pytest.mark.parametrize("provider", ["azure", "claude"])
def test_keywords_that_a_provider_refuses_do_not_reach_it(fleet, provider):
    outputs = [{"column": "due", "type": "date"}, {"column": "stars", "type": "integer"} | {"max": 2**30}]
    pipe = fleet.pipe(2, provider=provider, transform={"outputs": outputs}).run()
    assert pipe.value("SELECT count(due) FROM {target}") == 2
