"""The pytest fixtures. Load them with `pytest_plugins = ["rowmill.testing.plugin"]` in the top conftest.py."""

from collections.abc import Iterator
from typing import Any

import pytest

from rowmill.testing.fleet import SimulatedFleet
from rowmill.testing.servers import TemporaryServers


@pytest.fixture(scope="session")
def rowmill_servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[TemporaryServers]:
    """A temporary PostgreSQL and Redis, which all tests of the session share."""
    with TemporaryServers(tmp_path_factory.mktemp("rowmill-servers")) as servers:
        yield servers


@pytest.fixture
def rowmill_options(pytestconfig: pytest.Config) -> dict[str, Any]:
    """The keyword arguments of `SimulatedFleet`. Override this fixture to set `config`, `settings` or `env`."""
    config = pytestconfig.rootpath / "rowmill.toml"
    return {"config": config if config.exists() else None}


@pytest.fixture
def rowmill_fleet(
    rowmill_servers: TemporaryServers, rowmill_options: dict[str, Any], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[SimulatedFleet]:
    """A running fleet with a new database and a simulated model provider."""
    with SimulatedFleet(rowmill_servers, tmp_path_factory.mktemp("rowmill-fleet"), **rowmill_options) as fleet:
        yield fleet
        # pytest shows this output with the report of a failed test.
        print(fleet.log.read_text("utf-8", errors="replace"))
