"""What `rowmill status` prints is meant for people."""

import re

import pytest

from registry.errors import counted


@pytest.mark.parametrize(
    ("number", "noun", "expected"),
    [
        (1, "dead letter", "1 dead letter"),
        (0, "row", "0 rows"),
        (2000, "call", "2,000 calls"),
        (2, "batch", "2 batches"),
    ],
)
def test_a_count_agrees_with_its_noun(number, noun, expected):
    assert counted(number, noun) == expected


@pytest.mark.system
def test_a_status_has_no_internals_no_missing_values_and_no_plural_of_one(fleet):
    flow = fleet.flow(
        sql="CREATE OR REFRESH TABLE @one AS SELECT 1 AS n", trigger={"kind": "schedule", "cron": "monthly"}
    )
    flow.apply(enable=False)
    before = fleet.cli("status", flow.name).stdout
    flow.deploy()
    after = fleet.cli("status", flow.name).stdout
    assert "1 row written, the last at 2" in after
    assert re.findall(r"log at|drained| -(?=[;, \n])|\b1 [a-z]{3,}s\b", before + after) == []
