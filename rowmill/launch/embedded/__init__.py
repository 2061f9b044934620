"""Real PostgreSQL and Redis servers that Rowmill starts for `up`, `demo`, tests and benchmarks."""

from rowmill.launch.embedded.postgres import Postgres
from rowmill.launch.embedded.redis import Redis
from rowmill.launch.embedded.stacks import Stack, stack

__all__ = ["Postgres", "Redis", "Stack", "stack"]
