"""A command imports only what it needs, so that it starts quickly."""

import subprocess
import sys

import pytest
import typer

from rowmill.cli.commands import COMMANDS, defined_at

# Each takes from 10 to 300 ms to import.
HEAVY = {
    *("alembic", "celery", "fastapi", "genai_prices", "httpx", "jinja2", "kombu", "mcp", "numpy", "pyarrow"),
    *("pymysql", "pyreqwest", "redis", "rich", "ruamel", "sqlalchemy", "sqlglot", "tenacity", "uvicorn"),
    *("pydantic", "pydantic_core", "beat", "workers"),
}


def modules_after(program):
    return set(
        subprocess.check_output([sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"]).decode().split()
    )


@pytest.mark.parametrize("place", COMMANDS)
def test_each_command_is_listed_with_its_module(place):
    assert set(typer.main.get_group(defined_at(place)).commands) == set(COMMANDS[place])


@pytest.mark.system
def test_no_command_imports_a_heavy_library_before_it_runs():
    loaded = modules_after("from rowmill.cli.commands import application; application()")
    assert {name.partition(".")[0] for name in loaded} & HEAVY == set()


@pytest.mark.system
@pytest.mark.parametrize("command", ["status", "status NAME", "list", "dlq list NAME", "runs list", "spend"])
def test_a_report_imports_no_heavy_library_and_no_kind_or_transform(shared_site, command):
    pipe = shared_site.pipe()
    pipe.apply()
    done = shared_site.cli(*command.replace("NAME", pipe.name).split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "psycopg" in loaded
    assert {name.partition(".")[0] for name in loaded} & HEAVY == set()
    assert {"registry.kinds.kind", "registry.transforms.transform", "registry.operations.applying"} & loaded == set()


@pytest.mark.system
def test_loading_a_file_imports_neither_pydantic_nor_the_sql_parser():
    assert {"pydantic", "sqlglot"} & modules_after("import rowmill.cli.files, registry.operations.loading") == set()
