"""A real Prometheus scrapes the demo, and answers what the dashboard and the alerts ask of it.

The demo's own dashboard asks the demo's database.
"""

import math
import re
import signal
from datetime import UTC, datetime, timedelta
from itertools import combinations

import httpx
import psycopg
import pytest

from tests.harness import until
from tests.harness.sites import ROWMILL, free_ports, own_ports
from tests.system.files import ALERTS, DASHBOARD, DEMO_DASHBOARD, GRAFANA, PROMETHEUS, SQL_SOURCE, parse_yaml
from tests.system.programs import ROOT, debian, is_listening, output_of, outside_environment, running

# The first test waits for the demo to start and for its student to be certified.
pytestmark = [pytest.mark.system, pytest.mark.timeout(400)]

PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
# It is the kind that has every metric, apart from those of distillation.
GROUP_PIPELINE = "chat_summary"
DISTILLED_PIPELINE = "ticket_team"
VARIABLES = {"$job": "rowmill", "$__rate_interval": "1m", "$__range": "1h"}


class Prometheus:
    def __init__(self, client):
        self._client = client

    def get(self, path, **parameters):
        reply = self._client.get(f"/api/v1/{path}", params=parameters)
        assert reply.is_success, reply.text
        return reply.json()["data"]

    def numbers(self, query):
        """A quantile of no calls is NaN, which a panel shows as nothing."""
        values = [float(series["value"][1]) for series in self.get("query", query=query)["result"]]
        return [value for value in values if math.isfinite(value)]

    def await_numbers(self, query):
        """A scrape that times out hides every series until the next one."""
        until(lambda: self.numbers(query), what=lambda: query)


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def demo_address(demo_folder):
    log, env = demo_folder / "output", outside_environment() | {"PYTHONUNBUFFERED": "1"}
    with running([*ROWMILL, "demo", *own_ports()], env, log, cwd=demo_folder, death_signal=signal.SIGTERM) as demo:

        def address():
            assert demo.poll() is None, log.read_text()
            return re.search(r"http://(127\.0\.0\.1:\d+)/metrics", log.read_text())

        yield until(address, 120, log.read_text)[1]


@pytest.fixture(scope="module")
def prometheus(demo_address, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    shipped = (PROMETHEUS / "prometheus.yml").read_text()
    (folder / "prometheus.yml").write_text(shipped.replace("serve:9464", demo_address).replace("15s", "2s"))
    (folder / "alerts.yml").symlink_to(PROMETHEUS / "alerts.yml")
    (port,) = free_ports(1)
    command = [
        debian("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    log = folder / "output"
    with (
        running(command, {}, log, cwd=folder),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client,
    ):
        until(lambda: is_listening(port) and client.get("/-/ready").is_success, 60, log.read_text)
        server = Prometheus(client)
        # The demo's trickle of new rows keeps this true from then on.
        is_at_work = f'rate(rowmill_model_call_seconds_count{{pipeline="{GROUP_PIPELINE}"}}[1m]) > 0'
        until(lambda: server.numbers(is_at_work), 90, lambda: server.get("targets"))
        has_student = "rowmill_student_agreement_ratio and rowmill_student_saved_usd > 0"
        until(lambda: server.numbers(has_student), 180, lambda: server.get("query", query="rowmill_distillation_phase"))
        yield server


@pytest.fixture(scope="module")
def grafanas_session(demo_address, demo_folder):
    """In the demo's database, as the role that the stack makes, with the grant that the manual gives it."""
    url = output_of(*ROWMILL, "url", cwd=demo_folder, env=outside_environment()).strip()
    (grant,) = re.findall(r"GRANT SELECT ON \w+ TO grafana", (ROOT / "docs/monitoring.md").read_text())
    variable, password = SQL_SOURCE["secureJsonData"]["password"].removeprefix("$"), "it's secret"
    script = "--file", ROOT / "deploy/postgres/grafana.sql", "--command", grant
    env = outside_environment() | {variable: password}
    output_of(debian("psql"), "--no-psqlrc", "--set", "ON_ERROR_STOP=1", *script, url, env=env)
    with psycopg.connect(url, user=SQL_SOURCE["user"], password=password, autocommit=True) as session:
        yield session


def substituted(query, pipeline=".*"):
    for name, value in (VARIABLES | {"$pipeline": pipeline}).items():
        query = query.replace(name, value)
    assert "$" not in query
    return query


def measured_by(rule):
    """What each of a rule's conditions compares with its threshold, or wants to be present."""
    for condition in re.split(r" and on \([^)]*\) ", rule["expr"]):
        found = re.fullmatch(r"absent\((.+)\)|(.+) [<>=]=? [\d.]+", condition)
        assert found, condition
        yield found[1] or found[2]


@pytest.mark.parametrize("pipeline", [".*", GROUP_PIPELINE])
@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_a_panel_has_data(prometheus, panel, pipeline):
    assert panel["targets"]
    if pipeline == GROUP_PIPELINE and "rowmill_student" in panel["targets"][0]["expr"]:
        pipeline = DISTILLED_PIPELINE
    for target in panel["targets"]:
        prometheus.await_numbers(substituted(target["expr"], pipeline))


@pytest.mark.parametrize(("name", "choice"), [("job", "rowmill"), ("pipeline", GROUP_PIPELINE)])
def test_a_variable_offers_its_choices(prometheus, name, choice):
    (variable,) = [variable for variable in DASHBOARD["templating"]["list"] if variable["name"] == name]
    series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", substituted(variable["query"])).groups()
    assert choice in prometheus.get(f"label/{label}/values", **{"match[]": series})


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_has_something_to_measure(prometheus, name):
    for query in measured_by(ALERTS[name]):
        prometheus.await_numbers(query)


def test_a_healthy_fleet_meets_no_alerts_condition(prometheus):
    def met():
        return [name for name, rule in ALERTS.items() if prometheus.numbers(rule["expr"])]

    # A scrape that times out meets the condition for absent metrics, until the next one.
    until(lambda: not met(), what=met)


def test_prometheus_loads_every_rule(prometheus):
    assert {rule["name"] for group in prometheus.get("rules")["groups"] for rule in group["rules"]} == ALERTS.keys()


def test_the_manual_lists_exactly_the_metrics_that_are_served(prometheus):
    served = {name for name in prometheus.get("metadata") if name.startswith("rowmill_")}
    assert set(re.findall(r"^\| `(rowmill_\w+)", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)) == served


def test_the_demos_panel_has_data(grafanas_session):
    (panel,) = DEMO_DASHBOARD["panels"]
    (target,) = panel["targets"]
    assert panel["datasource"]["type"] == SQL_SOURCE["type"]
    now = datetime.now(UTC)
    since = now - timedelta(days=int(re.fullmatch(r"now-(\d+)d", DEMO_DASHBOARD["time"]["from"])[1]))
    query = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 BETWEEN '{since:%FT%TZ}' AND '{now:%FT%TZ}'", target["rawSql"])

    def series():
        return {metric for _, metric, tickets in grafanas_session.execute(query) if tickets > 0}

    until(lambda: series() >= {"positive", "neutral", "negative"}, 90, series)
    answer = grafanas_session.execute(query)
    assert [column.name for column in answer.description[:2]] == ["time", "metric"]
    times = [time for time, *_ in answer]
    assert times == sorted(times)
    assert len(set(times)) > 1


@pytest.mark.parametrize(
    "statement", ["TABLE support_tickets", "TABLE rowmill.changes", "DELETE FROM sentiment_by_day"]
)
def test_grafana_may_only_read_what_it_is_granted(grafanas_session, statement):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        grafanas_session.execute(statement)


def test_grafana_knows_the_scrape_interval():
    (source,) = parse_yaml(GRAFANA / "provisioning/datasources/prometheus.yml")["datasources"]
    assert source["jsonData"]["timeInterval"] == parse_yaml(PROMETHEUS / "prometheus.yml")["global"]["scrape_interval"]


def test_panels_fit_the_grid_and_do_not_overlap():
    def cells(x, y, w, h):
        assert x + w <= 24
        return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}

    for one, other in combinations(DASHBOARD["panels"], 2):
        assert one["id"] != other["id"]
        assert not cells(**one["gridPos"]) & cells(**other["gridPos"]), (one["title"], other["title"])
