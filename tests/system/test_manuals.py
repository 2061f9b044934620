"""The runbook and the deployment manual agree with the alerts and the command line."""

import re

import pytest
import typer

from rowmill.cli import app
from tests.system.files import ALERTS
from tests.system.programs import ROOT

pytestmark = pytest.mark.system


def test_the_runbook_has_an_entry_for_each_alert_and_no_other():
    assert re.findall(r"^## (Rowmill\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == list(ALERTS)


def test_each_alert_links_to_its_entry():
    links = {name: rule["annotations"]["runbook_url"] for name, rule in ALERTS.items()}
    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in ALERTS}


@pytest.mark.parametrize("page", ["runbook.md", "deployment.md"])
def test_the_commands_and_options_exist(page):
    lines = re.findall(r"(?:`|^|exec worker )rowmill ([^`#\n]+)", (ROOT / "docs" / page).read_text(), re.MULTILINE)
    assert lines
    for line in lines:
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        options = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, line
