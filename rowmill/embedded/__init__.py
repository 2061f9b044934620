"""Real PostgreSQL and Redis servers that Rowmill starts for `up`, `demo`, tests and benchmarks."""

from rowmill.embedded.postgres import Postgres
from rowmill.embedded.redis import Redis
from rowmill.embedded.stacks import Stack, stack

__all__ = ["Postgres", "Redis", "Stack", "stack"]
