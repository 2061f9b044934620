"""Running the programs that system tests need: Debian's, and uv."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from rowmill.launch.processes import kill_group, spawn

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")

_PACKAGES = {
    "amtool": "prometheus-alertmanager",
    "chromium": "chromium",
    "docker-compose": "docker-compose",
    "git": "git",
    "mariadb-install-db": "mariadb-server",
    "mariadbd": "mariadb-server",
    "openssl": "openssl",
    "pgbouncer": "pgbouncer",
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "psql": "postgresql-client",
}


def debian(name):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return found or pytest.fail(f"{name} is missing; install the Debian package {_PACKAGES[name]}", pytrace=False)


def outside_environment():
    """Without whatever would lead a process to the checkout, or to the developer's own servers."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("ROWMILL_", "PYTHON"))}


def output_of(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(command, env, log, **options):
    process = spawn(command, env, log, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(90)
        except subprocess.TimeoutExpired:
            kill_group(process)
            raise


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
