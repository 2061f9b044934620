"""The deployment files, parsed."""

import json

from ruamel.yaml import YAML

from tests.system.programs import ROOT

PROMETHEUS = ROOT / "deploy/prometheus"
GRAFANA = ROOT / "deploy/grafana"


def parse_yaml(source):
    return YAML(typ="safe").load(source)


ALERTS = {rule["alert"]: rule for group in parse_yaml(PROMETHEUS / "alerts.yml")["groups"] for rule in group["rules"]}
DASHBOARD = json.loads((GRAFANA / "dashboards/rowmill.json").read_text())
DEMO_DASHBOARD = json.loads((GRAFANA / "dashboards/demo.json").read_text())
(SQL_SOURCE,) = parse_yaml(GRAFANA / "provisioning/datasources/postgres.yml")["datasources"]
