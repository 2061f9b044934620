"""The PostgreSQL and Redis servers that simulated fleets share."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Self

from registry.db.database import Database
from registry.operations import migrating
from registry.settings.loading import load_settings
from registry.settings.model import Settings
from rowmill.launch import embedded

_TEMPLATE = "migrated"
_NOT_DURABLE = {"fsync": "off", "full_page_writes": "off"}


class TemporaryServers:
    """Runs an embedded PostgreSQL and Redis in `folder`, for the length of a `with` block."""

    def __init__(self, folder: Path) -> None:
        wheels_only = load_settings(find_stack=False).embedded_wheels_only
        self._postgres = embedded.Postgres(folder / "postgres", _NOT_DURABLE, wheels_only)
        self._redis = embedded.Redis(folder / "redis", wheels_only)
        self._database_numbers = count(1)

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            exits.enter_context(self._postgres)
            exits.enter_context(self._redis)
            with Database(Settings(database_url=self._postgres.fresh_database(_TEMPLATE))) as db:
                migrating.migrate(db)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def redis_url(self) -> str:
        return self._redis.url

    @contextmanager
    def database(self) -> Iterator[str]:
        """Yield the URL of a new database that holds only Rowmill's schema, and drop the database afterwards."""
        name = f"test_{next(self._database_numbers)}"
        try:
            yield self._postgres.fresh_database(name, _TEMPLATE)
        finally:
            self._postgres.drop_database(name)
