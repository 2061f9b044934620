"""`rowmill doctor --call` makes one small call to each model, and says what it saw."""

import pytest

from registry.operations.model_checks import call_models


def checks(fleet):
    return {check.model.partition("/")[2]: check for check in call_models(fleet.db, "test")}


def test_each_model_is_called_once_with_no_row_and_the_call_is_booked(fleet, priced):
    pipe = priced(3, provider="claude")
    pipe.edit(transform={"fallback": [f"sim/{pipe.name}_fallback"]})
    pipe.behave(reasoning_tokens=40, record=True)
    pipe.apply(enable=False)

    found = {check["model"]: check for check in fleet.json("doctor", "--call") if "model" in check}
    check, fallback = found[f"claude/{pipe.model}"], found[f"sim/{pipe.name}_fallback"]
    assert (check["level"], check["follows_schema"], check["reasoning_tokens"]) == ("ok", True, 40)
    assert (check["usd"], check["price_source"]) == (pytest.approx(pipe.bill()), "the settings")
    assert (fallback["level"], fallback["usd"]) == ("ok", None) and "price is not known" in fallback["message"]
    assert pipe.calls == 1 and "row " not in str(pipe.recorded)
    assert (pipe.status.spend_today.calls, pipe.written) == (2, {})

    call_models(fleet.db, "test")
    assert pipe.calls == 2, "a stored answer would say nothing about today's key"


@pytest.mark.system
def test_each_fault_is_named_and_stops_no_other_check(fleet):
    key, schema, usage, silent = pipes = [fleet.pipe() for _ in range(4)]
    spent = fleet.pipe(budget={"calls": 0})
    key.behave({"status": 401})
    schema.behave({"fault": "garbled", "repair": False})
    usage.behave(no_usage=True)
    silent.behave({"status": 503})
    for pipe in (*pipes, spent):
        pipe.apply()

    found = checks(fleet)
    for pipe, level, words in [
        (key, "error", "refuses the API key"),
        (schema, "warning", "only after a repair"),
        (usage, "warning", "reported no usage"),
        (silent, "error", "HTTP 503"),
        (spent, "error", "budget"),
    ]:
        assert found[pipe.model].level == level and words in found[pipe.model].message
    assert (key.status.status, spent.calls) == ("running", 0)
    assert "refuses the API key" in fleet.cli("doctor", "--call", code=1).stdout


def test_without_workers_it_says_so(site):
    assert "the workers make these calls" in site.cli("doctor", "--call", code=1).stdout


@pytest.mark.system
def test_a_pipeline_that_sends_only_an_image_is_checked_without_one(fleet):
    transform = {"prompt": "Describe it. {{photo}}", "inputs": {"photo": {"column": "body", "as": "image"}}}
    pipe = fleet.pipe(transform=transform)
    pipe.apply()
    assert [checks(fleet)[pipe.model].level for _ in range(2)] == ["ok", "ok"]
    assert pipe.calls == 2
