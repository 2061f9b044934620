"""The manuals agree with the alerts and the command line, and their walk-throughs work as they are written."""

import re
import shlex

import openpyxl
import pytest
import typer

from rowmill.cli.commands import application
from tests.system.files import ALERTS, parse_yaml
from tests.system.programs import ROOT

pytestmark = pytest.mark.system


def test_the_runbook_has_an_entry_for_each_alert_and_no_other():
    assert re.findall(r"^## (Rowmill\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == list(ALERTS)


def test_each_alert_links_to_its_entry():
    links = {name: rule["annotations"]["runbook_url"] for name, rule in ALERTS.items()}
    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in ALERTS}


def test_the_commands_and_options_exist():
    manual = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    lines = re.findall(r"(?:`|^|exec worker )rowmill ([^`#\n]+)", manual, re.MULTILINE)
    assert lines
    every_command = typer.main.get_command(application())
    for line in lines:
        command, words = every_command, line.split()
        while hasattr(command, "commands") and words and not words[0].isupper():
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        options = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options | {"--help"}, line


def follow(site, page, file, *, but=("up",)):
    """Save the page's first declaration as `file`, and run its commands in order."""
    # The packaging tests follow the README's section on spreadsheets.
    text = re.sub(r"## Label a spreadsheet.*?\n## ", "## ", (ROOT / page).read_text(), flags=re.DOTALL)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    if file:
        (site.folder / file).write_text(next(text for language, text in blocks if language == "yaml"))
    lines = [
        shlex.split(line, comments=True) for language, text in blocks if language == "sh" for line in text.splitlines()
    ]
    for words in (words[1:] for words in lines if words[:1] == ["rowmill"] and words[1] not in but):
        site.cli(*words)


@pytest.fixture
def started(new_site):
    provider = {"api_key_env": "", "prices": {"gpt-6-luna": {"input": 0.1, "output": 0.5}}}
    site = new_site(providers={"main": provider, "openai": provider})
    site.start()
    return site


@pytest.mark.parametrize("page", ["README.md", "docs/getting-started.md"])
def test_a_first_pipeline(started, page):
    started.sql(
        "CREATE TABLE support_tickets (id bigint PRIMARY KEY, body text); INSERT INTO support_tickets"
        " VALUES (1, 'Thanks')"
    )
    follow(started, page, "sentiment.yaml")
    assert started.sql("SELECT id, sentiment FROM ticket_insights") == [(1, "positive")]


def test_a_first_search(started):
    started.sql((ROOT / "examples/articles/schema.sql").read_text())
    follow(started, "docs/embeddings.md", "articles.yaml")
    assert started.json("search", "article_search", "forgotten password")[0]["key"] == 3


def test_a_first_distillation_and_its_example(started):
    started.sql((ROOT / "examples/distillation/schema.sql").read_text())
    follow(started, "docs/distillation.md", "teams.yaml")
    assert started.value("SELECT count(*) FROM request_teams WHERE _answered_by = 'student'") > 1500
    example = (ROOT / "examples/distillation/request_teams.yaml").read_text().replace("${MODEL}", "openai/gpt-6-luna")
    (started.folder / "example.yaml").write_text(example)
    assert parse_yaml(started.folder / "example.yaml") == parse_yaml(started.folder / "teams.yaml")


def test_from_a_file_to_a_file(started):
    book = openpyxl.Workbook()
    for row in ["Body"], ["Thanks"]:
        book.active.append(row)
    book.save(started.folder / "tickets.xlsx")
    follow(started, "README.md", "sentiment.yaml", but=("up", "apply", "wait"))
    follow(started, "docs/files.md", None)
    labelled = openpyxl.load_workbook(started.folder / "labelled.xlsx").active
    assert list(labelled.values) == [("id", "body", "sentiment"), (1, "Thanks", "positive")]


def test_a_first_sql_pipeline_and_the_example_project(started):
    started.sql((ROOT / "examples/reports/schema.sql").read_text())
    follow(started, "docs/sql-pipelines.md", "reports.yaml", but=["runs"])
    assert started.value("SELECT sum(total) FROM revenue") == 600
    started.cli("apply", ROOT / "examples/reports", "--enable")
    started.sql("UPDATE purchases SET is_refunded = true WHERE amount = 120")
    for name in "shop_reports", "refunds_by_day":
        started.cli("wait", name)
    assert started.sql("SELECT refunds, amount FROM refunds_by_day") == [(1, 120)]
    assert started.sql("SELECT name FROM best_customers ORDER BY spent DESC LIMIT 1") == [("Alpine Tools",)]
