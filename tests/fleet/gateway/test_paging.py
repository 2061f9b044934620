"""The console and the commands lead from one page of a list to the next."""

import html
import json
import re

import pytest


@pytest.mark.system
def test_the_console_and_the_commands_name_the_next_page(fleet, http):
    pipe, caller = fleet.pipe(60), http()
    pipe.behave({"contains": "row 2", "fault": "refusal"})
    pipe.insert(10, "'other ' || id")
    pipe.run()

    address = f"/pipelines/{pipe.name}/parts/rows"
    link = re.search(r'href="(\?after=[^"]+)">Next page', caller.get(address).text)
    last_page = caller.get(address + html.unescape(link[1])).text
    assert "First page" in last_page and "Next page" not in last_page

    first = fleet.cli("dlq", "list", pipe.name, "--limit", 10, "--json")
    before = json.loads(first.stdout)[-1]["id"]
    assert f"add --before {before} " in first.stderr
    last = fleet.cli("dlq", "list", pipe.name, "--limit", 1, "--before", before, "--json")
    assert (len(json.loads(last.stdout)), last.stderr) == (1, "")
