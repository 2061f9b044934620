"""The command line, as an operator's script meets it."""

import json
import re
import signal
import subprocess

import psutil
import pytest

from rowmill.launch.local import free_port
from rowmill.launch.processes import spawn
from tests.harness import until
from tests.harness.sites import ROWMILL, own_ports

STATUS_MEMBERS = {
    "name",
    "enabled",
    "generation",
    "status",
    "reason",
    "lag_seconds",
    "dead_letters",
    "queue",
    "spend_today",
}


def declared(pipe):
    path = pipe.site.folder / f"{pipe.name}.json"
    path.write_text(json.dumps(pipe.declaration))
    return path.name


@pytest.mark.system
def test_a_pipelines_life_in_json(fleet):
    pipe = fleet.pipe(3)
    name, file = pipe.name, declared(pipe)
    assert fleet.json("save", file) == [{"name": name, "generation": 1, "change": "created"}]
    assert fleet.json("deploy", name)["enabled"] is False
    assert fleet.json("enable", name)["changed"] is True

    found = fleet.json("wait", name, "--timeout", 60)
    assert found.keys() >= STATUS_MEMBERS
    assert (found["status"], found["spend_today"]["calls"]) == ("running", 3)
    assert found["queue"].keys() >= {"computing", "awaiting_write"}
    assert "3 rows written" in fleet.cli("status", name).stdout
    assert name in fleet.cli("list").stdout

    fleet.cli("delete", name)
    assert [entry["action"] for entry in fleet.json("audit", name)] == ["delete", "enable", "deploy", "save"]
    assert "no pipeline is named" in fleet.cli("status", name, code=1).stderr
    assert len(pipe.written) == 3


@pytest.mark.system
@pytest.mark.parametrize(
    ("command", "variable", "url", "message"),
    [
        ("list", "DATABASE", "postgresql://someone:hunter2@127.0.0.1:{port}/db", "cannot reach PostgreSQL"),
        ("list", "DATABASE", "mysql://someone:hunter2@127.0.0.1:{port}/db", "should look like postgresql://"),
        ("list", "DATABASE", "", "ROWMILL_DATABASE_URL is not set"),
        ("worker", "REDIS", "redis://:hunter2@127.0.0.1:{port}/0", "cannot reach Redis"),
        ("beat", "REDIS", "127.0.0.1:{port}", "should look like redis://"),
    ],
)
def test_a_server_that_cannot_be_reached_gives_one_message(site, command, variable, url, message):
    env = {f"ROWMILL_{variable}_URL": url.format(port=free_port("127.0.0.1", 0))}
    done = site.cli(command, env=env, code=1)
    (line,) = done.stderr.splitlines()
    assert message in line
    assert "hunter2" not in line
    assert done.stdout == ""


@pytest.mark.system
def test_migrate_doctor_and_uninstall(servers, new_site):
    site = new_site(database_url=servers.postgres.fresh_database("unmigrated"))
    assert "rowmill migrate" in site.cli("doctor", code=1).stdout
    assert [site.json("migrate")["changed"] for _ in range(2)] == [True, False]
    pipe = site.pipe(1)
    pipe.apply()
    findings = {finding["subject"]: finding["level"] for finding in site.json("doctor")}
    assert findings == {"redis": "ok", "postgresql": "ok", "fleet": "warning", f"pipeline {pipe.name}": "ok"}

    pipe.sql("ALTER TABLE {source} DISABLE TRIGGER ALL")
    assert "triggers are missing or switched off" in site.cli("doctor", code=1).stdout
    assert site.json("uninstall") == {"deleted": [pipe.name]}
    assert site.value("SELECT to_regnamespace('rowmill')") is None
    pipe.insert(1)


@pytest.mark.system
def test_worker_runs_several_processes_and_stops_them_all(site):
    supervisor = site.spawn(*ROWMILL, "worker", "--processes", "2")
    until(lambda: sum(member.alive for member in site.members()) == 2, 60)
    children = psutil.Process(supervisor.pid).children()
    site.stop(supervisor)
    assert [child for child in children if child.is_running()] == []
    assert all(json.loads(line)["role"] == "worker" for line in site.log.read_text().splitlines())


@pytest.mark.system
def test_up_keeps_its_data_revives_its_servers_and_leaves_no_process_behind(site):
    site.env = {name: value for name, value in site.env.items() if not name.startswith("ROWMILL_")}
    file = declared(site.pipe(columns=None, source="notes", target="echoes"))

    def psql(statement):
        command = [site.servers.postgres.bin / "psql", "-Atc", statement, site.cli("url").stdout.strip()]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()

    def session(log, stop, work):
        up = spawn([*ROWMILL, "up", "--processes", "1", *own_ports()], site.env, log, cwd=site.folder)
        site.processes.append(up)
        until(lambda: "Rowmill is up" in log.read_text(), 60, log.read_text)
        work()
        family = psutil.Process(up.pid).children(recursive=True)
        up.send_signal(stop)
        assert up.wait(60) == 0, log.read_text()
        assert psutil.wait_procs(family, timeout=5)[1] == []

    def first():
        assert "already runs" in site.cli("up", code=1).stderr
        psql("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'one')")
        site.cli("apply", file, "--enable")
        site.cli("wait", file.removesuffix(".json"))

    def second():
        for server in psutil.Process(site.processes[-1].pid).children():
            if server.name() in ("postgres", "redis-server", "valkey-server"):
                server.kill()
        until(
            lambda: (
                subprocess.run([*ROWMILL, "doctor"], env=site.env, cwd=site.folder, capture_output=True).returncode == 0
            )
        )
        psql("INSERT INTO notes VALUES (2, 'two')")
        site.cli("wait", file.removesuffix(".json"))
        assert psql("SELECT echo FROM echoes ORDER BY id") == ["one", "two"]

    session(site.folder / "first.log", signal.SIGINT, first)
    assert "start `rowmill up`" in site.cli("list", code=1).stderr
    session(site.folder / "second.log", signal.SIGTERM, second)


@pytest.mark.system
def test_the_demo_fills_its_targets_and_says_that_it_is_simulated(site):
    output = site.cli("demo", "--exit-when-done", *own_ports()).stdout
    assert "simulated provider" in output
    assert "Done: the targets are filled." in output
    assert re.search(r"chat_summary: running; 1\d\d rows written", output)
    assert ("Student: answered " in output, "Saved: " in output) == (True, True)
    assert site.value("SELECT count(*) FROM rowmill.pipelines") == 0, "it never touches the operator's database"
    assert "no provider is named 'nobody'" in site.cli("demo", "--model", "nobody/x", code=1).stderr
