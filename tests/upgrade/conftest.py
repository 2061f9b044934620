from contextlib import ExitStack
from itertools import count
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.upgrade.installation import RELEASES, Installation, extract_release

_numbers = count(1)


@pytest.fixture(scope="session", params=RELEASES.values())
def release_folder(request, tmp_path_factory):
    return extract_release(request.param, tmp_path_factory.mktemp("release"))


@pytest.fixture
def released(release_folder, servers, tmp_path):
    """Makes running installations of the released build.

    By default one has a database of its own, an application that owns it, and the grants of docs/deployment.md.
    """
    with ExitStack() as exits:
        made = []

        def make(*, embedded=False, **settings):
            if not embedded:
                settings |= _database_with_documented_roles(servers)
            folder = tmp_path / f"installation{len(made)}"
            made.append(exits.enter_context(Installation(release_folder, folder, servers.sim, **settings)))
            made[-1].start()
            return made[-1]

        yield make
        assert [line for installation in made for line in installation.crashes()] == []


def _database_with_documented_roles(servers):
    number, password = next(_numbers), uuid4().hex
    database, owner, fleet = f"upgraded_{number}", f"upgraded_owner_{number}", f"upgraded_fleet_{number}"
    url = servers.postgres.fresh_database(database)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"""
            CREATE ROLE {owner} LOGIN PASSWORD '{password}';
            ALTER DATABASE {database} OWNER TO {owner};
            CREATE ROLE {fleet} LOGIN PASSWORD '{password}';
            GRANT CREATE ON DATABASE {database} TO {fleet};
            GRANT {owner} TO {fleet};
            GRANT CREATE ON SCHEMA public TO {fleet};
            CREATE ROLE {fleet}_sql NOLOGIN;
            CREATE ROLE {fleet}_dml NOLOGIN;
            GRANT {fleet}_sql, {fleet}_dml TO {fleet};
        """)
    return {
        "application_url": make_conninfo(url, user=owner, password=password),
        "urls": {
            "ROWMILL_DATABASE_URL": make_conninfo(url, user=fleet, password=password),
            "ROWMILL_REDIS_URL": servers.redis.url,
        },
    }
