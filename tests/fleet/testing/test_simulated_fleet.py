"""`rowmill.testing`, as a user's tests use it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from registry.errors import RowmillError
from registry.settings.model import Settings
from rowmill.testing import SimulatedFleet, TemporaryServers
from rowmill.testing.settings import inherited_environment, simulated_settings

PAGE = (Path(__file__).parents[3] / "docs/testing.md").read_text("utf-8")

PROJECT_SETTINGS = """
database_url = "postgresql://127.0.0.1:1/production"
connections.shop.url = "postgresql://127.0.0.1:1/shop"
[providers.company]
api = "azure"
base_url = "http://127.0.0.1:1"
api_key_env = "COMPANY_KEY"
prices."gpt-4.1" = {input = 2, output = 8}
"""
PIPELINE = """
name: {name}
kind: enrich
source: notes
target: {name}
trigger: {{kind: change}}
transform:
  model: {model}
  prompt: "${{TASK}}: {{{{body}}}}"
  outputs: [{{column: label}}, {{column: echo}}]
advanced: {{rows_per_call: {rows_per_call}}}
"""


@pytest.mark.system
def test_the_example_in_the_manual_passes(write):
    for name, content in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL):
        write(name, content)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:valkey", "--basetemp", "temporary"],
        capture_output=True,
        text=True,
    )
    assert "2 passed" in done.stdout and done.returncode == 0, done.stdout + done.stderr


def test_the_package_does_not_need_pytest():
    code = "import sys; sys.modules['pytest'] = None; from rowmill.testing import *"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_real_address_or_key_reaches_the_fleet(write, monkeypatch):
    overrides = {"providers": {"openai": {"base_url": "http://127.0.0.1:1/v1", "rpm": 5}}}
    settings = Settings.parse(simulated_settings(write("rowmill.toml", PROJECT_SETTINGS), overrides, "http://sim"))
    assert {name: (provider.base_url, provider.api_key_env) for name, provider in settings.providers.items()} == {
        "openai": ("http://sim/v1", None),
        "anthropic": ("http://sim/v1", None),
        **dict.fromkeys(("ollama", "gemini", "openrouter", "groq", "mistral", "deepseek"), ("http://sim/v1", None)),
        "company": ("http://sim/v1", None),
    }
    assert (settings.database_url, settings.connections) == (None, {})
    assert (settings.providers["openai"].rpm, settings.providers["company"].prices["gpt-4.1"].output) == (5, 8)

    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    assert "secret" not in inherited_environment().values()


@pytest.mark.system
def test_scripts_apply_to_every_dialect_and_to_each_row_of_a_call(write, tmp_path):
    config = write("rowmill.toml", PROJECT_SETTINGS)
    write("pipelines/a.yaml", PIPELINE.format(name="packed", model="anthropic/claude", rows_per_call=5))
    write("pipelines/b.yaml", PIPELINE.format(name="single", model="company/gpt-4.1", rows_per_call=1))
    total = "CREATE OR REFRESH TABLE total AS SELECT count(*) AS n FROM notes"
    write("pipelines/c.yaml", f"name: totals\nkind: sql\nsql: {total}")
    with (
        TemporaryServers(tmp_path / "servers") as servers,
        SimulatedFleet(servers, tmp_path / "fleet", config=config) as fleet,
    ):
        fleet.sql("CREATE TABLE notes (id int PRIMARY KEY, body text, extra jsonb)")
        fleet.model.answer({"label": "any"})
        fleet.model.answer({"label": "second"}, when="two")
        fleet.insert("notes", {"id": 2, "body": "two"}, {"id": 1, "body": "one", "extra": {"a": 1}})
        fleet.apply("pipelines", variables={"TASK": "Label"})
        fleet.wait()
        for target in "packed", "single":
            assert fleet.rows(target, "label", "echo") == [
                {"label": "any", "echo": "Label: one"},
                {"label": "second", "echo": "Label: two"},
            ]
        assert sorted(call.model for call in fleet.model.calls) == ["claude", "gpt-4.1", "gpt-4.1"]
        assert fleet.run("totals").state == "succeeded"
        assert fleet.rows("total", "n") == [{"n": 2}]

        fleet.command("disable", "packed")
        fleet.model.fail(503, times=1)
        fleet.insert("notes", {"id": 3, "body": "three"})
        fleet.wait("single")
        # A later script must not restart the count of an earlier one.
        fleet.model.reply("no JSON", when="four")
        fleet.insert("notes", {"id": 4, "body": "four"})
        fleet.wait("single")
        assert [call.status for call in fleet.model.calls].count(503) == 1
        assert [(letter.key, letter.raw_answer) for letter in fleet.dead_letters("single")] == [(4, "no JSON")]

        with pytest.raises(RowmillError, match="nowhere"):
            fleet.command("status", "nowhere")
        with pytest.raises(ValueError, match="explode"):
            fleet.model.fail("explode")
