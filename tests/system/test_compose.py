"""docker-compose.yml and the Dockerfile, as far as they can be tried without a Docker engine."""

import json
import re
import shutil
import tomllib
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from registry.settings.model import Settings
from rowmill.launch.roles import LAST_WRITES_SECONDS
from tests.harness import until
from tests.harness.sites import free_ports
from tests.system import compose
from tests.system.files import GRAFANA, PROMETHEUS, SQL_SOURCE, parse_yaml
from tests.system.programs import ROOT

pytestmark = pytest.mark.system

CONFIG = ROOT / "deploy/config"
KEY = "key-from-the-env-file"


@pytest.fixture(scope="module")
def services():
    return compose.services()


def test_it_resolves_with_no_variable_set(services):
    roles = {"migrate", "beat", "worker", "training", "serve"}
    assert services.keys() == {"postgres", "redis", "prometheus", "grafana", *roles}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]


def test_the_example_env_file_names_every_variable_with_its_default(services):
    example = (ROOT / ".env.example").read_text()
    used = re.findall(r"\$\{(\w+)", (ROOT / "docker-compose.yml").read_text())
    assert set(re.findall(r"^(\w+)=", example, re.MULTILINE)) == set(used)
    assert compose.services(example) == services


def test_nothing_is_reachable_from_another_machine(services):
    assert {address for service in services.values() for address in compose.published_on(service)} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "network_mode" in service] == []


def test_every_mounted_folder_exists(services):
    sources = [Path(source) for service in services.values() for source in compose.mounts(service).values()]
    assert {source.is_dir() for source in sources if source.is_absolute()} == {True}


def test_a_worker_has_time_to_finish_its_calls(services):
    settings = Settings.parse(tomllib.loads((CONFIG / "rowmill.toml").read_text()))
    minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", services["worker"]["stop_grace_period"]).groups("0")
    assert 60 * int(minutes) + int(seconds) > settings.shutdown_seconds + LAST_WRITES_SECONDS


def test_workers_can_be_scaled_and_are_the_only_ones_with_keys():
    resolved = compose.services(f"WORKERS=5\nOPENAI_API_KEY={KEY}")
    assert resolved["worker"]["deploy"]["replicas"] == 5
    assert not resolved["worker"].keys() & {"ports", "container_name"}
    assert [name for name, service in resolved.items() if KEY in json.dumps(service)] == ["worker"]


def test_prometheus_is_pointed_at_serve_and_grafana_at_its_dashboard(services):
    command = services["serve"]["command"]
    (job,) = parse_yaml(PROMETHEUS / "prometheus.yml")["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"serve:{command[command.index('--metrics-port') + 1]}"]}]
    (provider,) = parse_yaml(GRAFANA / "provisioning/dashboards/rowmill.yml")["providers"]
    assert Path(compose.mounts(services["grafana"])[provider["options"]["path"]]).samefile(GRAFANA / "dashboards")


def test_grafana_is_pointed_at_postgres_with_a_password_of_its_own():
    resolved = compose.services("GRAFANA_DATABASE_PASSWORD=readers\nPOSTGRES_PASSWORD=owners")
    postgres, grafana = resolved["postgres"], resolved["grafana"]
    fleets = urlsplit(resolved["worker"]["environment"]["ROWMILL_DATABASE_URL"])
    assert SQL_SOURCE["url"] == f"{fleets.hostname}:{fleets.port}"
    assert SQL_SOURCE["jsonData"]["database"] == postgres["environment"]["POSTGRES_DB"]
    variable = SQL_SOURCE["secureJsonData"]["password"].removeprefix("$")
    assert grafana["environment"][variable] == postgres["environment"][variable] == "readers"
    assert "owners" not in json.dumps(grafana)
    assert Path(compose.mounts(postgres)["/docker-entrypoint-initdb.d"]).samefile(ROOT / "deploy/postgres")


def test_the_image_does_not_run_as_root(services):
    assert int(compose.instruction("USER").split(":")[0]) > 0
    assert [name for name, service in services.items() if "user" in service] == []


@pytest.mark.timeout(900)
def test_the_services_commands_fill_a_target(servers, new_site, tmp_path):
    postgres, redis = urlsplit(servers.postgres.url), urlsplit(servers.redis.url)
    config = shutil.copytree(CONFIG, tmp_path / "config")
    with (config / "rowmill.toml").open("a") as settings:
        settings.write(f'[providers.sim]\nbase_url = "{servers.sim.url}/v1"\napi_key_env = "OPENAI_API_KEY"\n')
    resolved = compose.services(
        f"CONFIG_FOLDER={config}\nOPENAI_API_KEY={KEY}\n"
        f"POSTGRES_PASSWORD={postgres.password}\nREDIS_PASSWORD={redis.password}"
    )
    port, metrics_port = free_ports(2)
    addresses = {
        "postgres:5432": f"127.0.0.1:{postgres.port}",
        "redis:6379": f"127.0.0.1:{redis.port}",
        "0.0.0.0": "127.0.0.1",
        "8080": port,
        "9464": metrics_port,
    }
    programs = compose.install_as_the_dockerfile_does(tmp_path)
    roles = {name: compose.Container(s, programs, addresses) for name, s in resolved.items() if "build" in s}
    migrate, worker = roles.pop("migrate"), roles["worker"]

    site = new_site(database_url=servers.postgres.fresh_database(resolved["postgres"]["environment"]["POSTGRES_DB"]))
    pipe = site.pipe(200)
    pipe.behave(api_key=KEY)
    (config / "pipelines").mkdir()
    (config / "pipelines/echo.json").write_text(json.dumps(pipe.declaration))

    migrate.exec(*migrate.command)
    assert [name for name, role in roles.items() if role.is_healthy()] == []
    replicas = resolved["worker"]["deploy"]["replicas"]
    with ExitStack() as up:
        up.enter_context(roles["serve"].up(site.log))
        started = [up.enter_context(roles[name].up(site.log)) for name in ["beat", "training", *["worker"] * replicas]]
        site.await_heartbeats(*started)
        until(lambda: all(role.is_healthy() for role in roles.values()), 90, site.log.read_text)

        worker.exec("rowmill", "apply", "pipelines", "--enable")
        worker.exec("rowmill", "wait", pipe.name, "--timeout", "90")
        pipe.assert_exact()
        metrics = httpx.get(f"http://127.0.0.1:{metrics_port}/metrics", trust_env=False, timeout=30).text
        assert f"rowmill_workers {replicas}.0" in metrics
        assert f'rowmill_rows_written_total{{pipeline="{pipe.name}"}} 200.0' in metrics

    assert [process.returncode for process in started] == [0] * len(started), site.log.read_text()
    assert [name for name, role in roles.items() if role.is_healthy()] == []
