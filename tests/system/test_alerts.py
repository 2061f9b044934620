"""The alert rules and their routing, judged by Prometheus's own tools."""

import re

import pytest

from tests.system.files import ALERTS, PROMETHEUS, parse_yaml
from tests.system.programs import debian, output_of

pytestmark = pytest.mark.system

ALERTMANAGER = PROMETHEUS / "alertmanager.yml"


def test_prometheus_accepts_its_configuration():
    assert f"{len(ALERTS)} rules found" in output_of(
        debian("promtool"), "check", "config", PROMETHEUS / "prometheus.yml"
    )


def test_the_rules_pass_their_cases():
    assert "SUCCESS" in output_of(debian("promtool"), "test", "rules", PROMETHEUS / "alerts_test.yml")


def test_every_alert_has_a_firing_case_and_a_quiet_one():
    cases = [case for test in parse_yaml(PROMETHEUS / "alerts_test.yml")["tests"] for case in test["alert_rule_test"]]
    covered = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert covered == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_alertmanager_accepts_the_example():
    assert "SUCCESS" in output_of(debian("amtool"), "check-config", ALERTMANAGER)


@pytest.mark.parametrize(("severity", "receiver"), [("critical", "pager"), ("warning", "chat")])
def test_the_example_routes_by_severity(severity, receiver):
    command = debian("amtool"), "config", "routes", "test", f"--config.file={ALERTMANAGER}", f"severity={severity}"
    assert output_of(*command).strip() == receiver


def test_the_example_inhibits_only_alerts_that_exist():
    assert set(re.findall(r"Rowmill[A-Z]\w+", ALERTMANAGER.read_text())) <= ALERTS.keys()
