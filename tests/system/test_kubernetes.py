"""The manifests fit Kubernetes' published schemas, and the program that they start."""

import tomllib

import kubernetes_validate
import pytest
import typer
from ruamel.yaml import YAML

from registry.settings.model import Settings
from rowmill.cli.commands import application
from rowmill.launch.roles import LAST_WRITES_SECONDS
from tests.system.programs import ROOT, debian, output_of

pytestmark = pytest.mark.system

FOLDER = ROOT / "deploy/kubernetes"
_yaml = YAML(typ="safe")
RESOURCES = [
    each for name in _yaml.load(FOLDER / "kustomization.yaml")["resources"] for each in _yaml.load_all(FOLDER / name)
]
PODS = {each["metadata"]["name"]: each["spec"]["template"] for each in RESOURCES if "template" in each["spec"]}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("version", ["1.33", "1.36"])
def test_every_resource_fits_its_schema(version):
    for resource in RESOURCES:
        kubernetes_validate.validate(resource, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(RESOURCES[0] | {"spec": {"templet": {}}}, version, strict=True)


def test_commands_and_probes_are_those_of_the_command_line():
    commands = typer.main.get_command(application()).commands
    for pod in PODS.values():
        (container,) = pod["spec"]["containers"]
        probe = container.get("livenessProbe", {}).get("exec", {}).get("command")
        for _, name, *arguments in filter(None, [container["command"], probe]):
            assert commands[name].make_context(name, arguments).args == []


def test_selectors_find_pods_and_a_worker_has_time_to_finish():
    for resource in (each for each in RESOURCES if "selector" in each["spec"]):
        selector = resource["spec"]["selector"]
        assert selector.get("matchLabels", selector) in [pod.get("metadata", {}).get("labels") for pod in PODS.values()]
    settings = Settings.parse(tomllib.loads((FOLDER / "rowmill.toml").read_text()))
    assert (
        PODS["rowmill-worker"]["spec"]["terminationGracePeriodSeconds"]
        > settings.shutdown_seconds + LAST_WRITES_SECONDS
    )


def test_the_backlog_counts_each_running_pipeline_once(tmp_path):
    (rule,) = _yaml.load(ROOT / "deploy/prometheus/adapter.yml")["externalRules"]
    series = [
        {"series": f'rowmill_{name}{{instance="{replica}",pipeline="{pipeline}"{labels}}}', "values": value}
        for replica in "ab"
        for pipeline, status in (("busy", "running"), ("stuck", "paused"))
        for name, labels, value in (
            ("queue_rows", ',state="computing"', "100"),
            ("log_rows", "", "20"),
            ("backfill_rows_left", "", "3"),
            ("pipeline_status", f',status="{status}"', "1"),
        )
    ]
    expected = [{"expr": rule["metricsQuery"], "eval_time": "0m", "exp_samples": [{"labels": "{}", "value": 123}]}]
    _yaml.dump(
        {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": expected}]}, tmp_path / "t.yml"
    )
    assert "SUCCESS" in output_of(debian("promtool"), "test", "rules", tmp_path / "t.yml")
    (scaler,) = [each for each in RESOURCES if each["kind"] == "HorizontalPodAutoscaler"]
    assert scaler["spec"]["metrics"][0]["external"]["metric"]["name"] == rule["name"]["as"]
