"""An application's database with the roles of docs/deployment.md, and what its owner does in it."""

import subprocess
from itertools import count
from uuid import uuid4

import psycopg
from psycopg.conninfo import make_conninfo

_numbers = count(1)


class Application:
    """`owner` owns the tables, `fleet` is Rowmill's role, and `ann` and `bob` have no rights yet."""

    def __init__(self, postgres, *, owns_database=True):
        self._postgres, self._password = postgres, uuid4().hex
        self.name = name = f"app_{next(_numbers)}"
        self.admin_url = postgres.fresh_database(name)
        self.owner, self.fleet, self.ann, self.bob = (f"{name}_{role}" for role in ("owner", "fleet", "ann", "bob"))
        for role in self.owner, self.fleet, self.ann, self.bob:
            self.as_admin(f"CREATE ROLE {role} LOGIN PASSWORD '{self._password}'")
        self.as_admin(f"""
            GRANT CREATE ON DATABASE {name} TO {self.fleet};
            GRANT {self.owner} TO {self.fleet};
            GRANT CREATE ON SCHEMA public TO {self.fleet};
            CREATE ROLE {self.fleet}_sql NOLOGIN;
            CREATE ROLE {self.fleet}_dml NOLOGIN;
            GRANT {self.fleet}_sql, {self.fleet}_dml TO {self.fleet};
        """)
        if owns_database:
            self.as_admin(f"ALTER DATABASE {name} OWNER TO {self.owner}")

    def url(self, role, database=None):
        return make_conninfo(self.admin_url, user=role, password=self._password, dbname=database or self.name)

    def sql(self, statement, role=None, database=None):
        """As the owner, unless another role is named."""
        return run_sql(self.url(role or self.owner, database), statement)

    def as_admin(self, statement):
        return run_sql(self.admin_url, statement)

    def dump(self, *options):
        """The owner's pg_dump."""
        return self._run("pg_dump", *options, self.url(self.owner))

    def load(self, dump, *, as_owner=True):
        """Load a dump into a new database of the owner's, stopping at the first error. Returns the database's name."""
        database = f"{self.name}_copy{next(_numbers)}"
        self.as_admin(f"CREATE DATABASE {database} OWNER {self.owner}")
        if "CREATE SCHEMA public;" in dump:
            self.sql("DROP SCHEMA public", database=database)
        url = self.url(self.owner, database) if as_owner else make_conninfo(self.admin_url, dbname=database)
        self._run("psql", "--no-psqlrc", "-v", "ON_ERROR_STOP=1", url, input=dump)
        return database

    def _run(self, program, *arguments, input=None):
        done = subprocess.run([self._postgres.bin / program, *arguments], input=input, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


def run_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement).set_result(-1)
        return cursor.fetchall() if cursor.description else None
