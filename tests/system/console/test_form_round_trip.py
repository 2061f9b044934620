"""Any declaration survives the form unchanged, and the form has a control for each of its values."""

import json
import random
from pathlib import Path

import msgspec
import pytest

from registry.kinds.drafts import draft_from, read_drafts
from registry.languages.documents import read_variables
from registry.operations import job_templates
from rowmill.console.kind_views import form_of

pytestmark = pytest.mark.system

ROOT = Path(__file__).parents[3]
RETYPE = Path(__file__).with_name("retyping.js").read_text()
AWKWARD = [
    "a, b",
    " padded ",
    '"quoted"',
    '"',
    "two\nlines",
    "10",
    "2",
    "true",
    "{x}",
    "back\\slash",
    "é😀",
    "1.0",
    ",",
]


def assert_survives(page, written):
    layout = msgspec.to_builtins(form_of(written["kind"]))
    found = page.evaluate(RETYPE, {"layout": layout, "text": json.dumps(written)})
    assert (found["isShowable"], found["withoutControl"]) == (True, ["name", "kind"]), written["name"]
    # As text, the order of names counts, and 1.0 is not 1.
    assert json.dumps(json.loads(found["text"])) == json.dumps(written)


def test_every_example_and_template_survives_the_form(page, sign_in):
    sign_in(at="/audit")
    variables = {"DAILY_CALLS": 1000} | read_variables(ROOT / "examples/vars.yaml")
    files = [*ROOT.glob("examples/*/*.yaml"), *ROOT.glob("rowmill/demo/pipelines/*.yaml")]
    drafts = [draft for path in files for draft in read_drafts([path], variables)]
    known = {"url": "https://example.com/a.csv", "conditions": "accuracy >= 0.9", "to": "ops@example.com"}
    known["sql"] = "SELECT 1"
    for template in job_templates.TEMPLATES.values():
        values = {field.name: known.get(field.name, field.name) for field in template.fields if field.is_required}
        drafts.append(job_templates.draft_of(template.name, template.name, values))
    assert len(drafts) > 30
    for draft in drafts:
        assert_survives(page, draft.declaration.as_written())


def awkward_enrichment(chance):
    def texts():
        return chance.sample(AWKWARD, chance.randint(1, 5))

    outputs = [
        {
            "column": "plain",
            "values": texts(),
            "description": chance.choice(AWKWARD),
            "nullable": chance.random() < 0.5,
        },
        {"column": "mixed", "values": chance.sample([3, 1, 2.0, True, "x", 2**70], 4)},
        {"column": "described", "values": {value: chance.choice([None, *AWKWARD]) for value in texts()}},
        {"column": "nested", "schema": {"type": "object", "properties": {n: {"type": "string"} for n in "21"}}},
    ]
    transform = {
        "prompt": "\n".join(texts()),
        "params": {"temperature": 1.0, "seed": 2**63 - 1, "stop": texts()},
        "inputs": {name: {"column": chance.choice(AWKWARD)} for name in chance.sample(["b", "10", "2", "a.b"], 3)},
        "outputs": chance.sample(outputs, 3),
    }
    members = {"limit": 5, "order_by": ['"Created, at" desc', "id"]}
    trigger = {"kind": "group", "group_by": "chat", "ready_when": {"signal": "a -- b\nOR c"}, "members": members}
    budget = chance.choice(["unlimited", {"usd": 0.1, "calls": 10**15}])
    return {"kind": "enrich", "target": "t", "trigger": trigger, "transform": transform, "budget": budget, "notify": []}


def awkward_job(chance):
    columns = chance.sample(["a, b", '"q"', "10", "x y", "é"], 3)
    rules = {"unique": [columns[:1], columns], "not_null": columns, "ranges": {name: {"min": 1} for name in columns}}
    steps = [
        {"name": "rows", "type": "query", "sql": "SELECT 1\n  -- done\n"},
        {"name": "sound", "type": "validate", "input": "rows", "rules": ['"A b"', "a >\n1"], **rules},
    ]
    parameters = {"needed": None, "usual": chance.choice(AWKWARD), "empty": ""}
    return {"kind": "job", "description": chance.choice(AWKWARD), "parameters": parameters, "steps": steps}


def test_awkward_values_survive_the_form(page, sign_in):
    sign_in(at="/audit")
    for seed in range(12):
        for make in awkward_enrichment, awkward_job:
            written = {"name": f"seed_{seed}"} | make(random.Random(seed))
            assert_survives(page, draft_from(written).declaration.as_written())
