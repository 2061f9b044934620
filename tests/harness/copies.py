"""Making copies of a database with PostgreSQL's own programs."""

import subprocess
from contextlib import contextmanager

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tests.harness.waits import until


def dump(servers, url, *options):
    return _run([servers.postgres.bin / "pg_dump", *options, url])


def restore(servers, url, text, *options):
    """Returns the URL."""
    _run([servers.postgres.bin / "psql", "-v", "ON_ERROR_STOP=1", *options, "-f", "-", url], text)
    return url


def clone(servers, url):
    """CREATE DATABASE … TEMPLATE. Returns the clone's URL."""
    name = conninfo_to_dict(url)["dbname"]
    return servers.postgres.fresh_database(f"{name}_clone", name)


def empty_again(servers, name):
    """Drop the database and create an empty one of its name. Returns the URL."""
    with psycopg.connect(servers.postgres.url, autocommit=True) as admin:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    return servers.postgres.fresh_database(name)


@contextmanager
def subscription(publisher, subscriber, publication):
    """Between two sites. It yields a function that returns once the subscriber has all that is committed so far."""
    name = conninfo_to_dict(subscriber.url)["dbname"]

    def catch_up():
        until(lambda: subscriber.value("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"), 90)
        position = publisher.value("SELECT pg_current_wal_insert_lsn()::text")
        publisher.sql("SELECT pg_current_xact_id()")
        reached = "SELECT bool_or(replay_lsn >= %s::pg_lsn) FROM pg_stat_replication WHERE application_name = %s"
        until(lambda: publisher.value(reached, position, name), 60)

    # Within one cluster, a subscription that makes its own slot would wait for itself.
    publisher.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", name)
    subscriber.sql(
        f"CREATE SUBSCRIPTION {name} CONNECTION '{publisher.url}' PUBLICATION {publication} WITH (create_slot = false)"
    )
    try:
        yield catch_up
    finally:
        subscriber.sql(f"DROP SUBSCRIPTION {name}")


def move_to(site, *pipelines):
    """Point pipes and flows at the site of a copy, and return that site."""
    for each in pipelines:
        each.site, each.db = site, site.db
    return site


def _run(command, text=None):
    done = subprocess.run(command, input=text, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout
