"""Both servers in one folder, with a `stack.json` by which other commands find them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rowmill.launch.embedded.folders import locked, reporting_os_errors, write_private
from rowmill.launch.embedded.postgres import Postgres
from rowmill.launch.embedded.redis import Redis


@dataclass(frozen=True)
class Stack:
    postgres: Postgres
    redis: Redis
    database_url: str

    @property
    def redis_url(self) -> str:
        return self.redis.url


@contextmanager
def stack(folder: Path, wheels_only: bool = False, scratch_database: str | None = None) -> Iterator[Stack]:
    """With `scratch_database`, the stack serves an empty database of that name and leaves the lasting one alone."""
    folder = folder.absolute()
    addresses = folder / "stack.json"
    with reporting_os_errors(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(folder, f"a stack already runs in {folder}; use that one, or stop it first"):
        with reporting_os_errors(folder):
            addresses.unlink(missing_ok=True)
            (folder / ".gitignore").write_text("*\n")
        with (
            Postgres(folder / "postgres", wheels_only=wheels_only) as postgres,
            Redis(folder / "redis", wheels_only) as redis,
        ):
            url = postgres.fresh_database(scratch_database) if scratch_database else postgres.url
            try:
                with reporting_os_errors(folder):
                    write_private(addresses, json.dumps({"database_url": url, "redis_url": redis.url}))
                yield Stack(postgres, redis, url)
            finally:
                addresses.unlink(missing_ok=True)
