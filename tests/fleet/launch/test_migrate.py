"""`migrate` explains a database that it cannot use."""

import psycopg
import pytest


@pytest.mark.system
@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        (["CREATE DATABASE unusable ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"], "encoding is LATIN1"),
        (["CREATE DATABASE unusable", "ALTER DATABASE unusable SET default_transaction_read_only = on"], "read-only"),
    ],
)
def test_migrate_refuses_with_the_cause(servers, new_site, setup, expected):
    with psycopg.connect(servers.postgres.url, autocommit=True) as admin:
        for statement in ["DROP DATABASE IF EXISTS unusable WITH (FORCE)", *setup]:
            admin.execute(statement)
    site = new_site(database_url=f"{servers.postgres.url.rpartition('/')[0]}/unusable")
    assert expected in site.cli("migrate", code=1).stderr
