"""What has been spent, by day, pipeline and model."""

import re
from datetime import date

from msgspec import Struct

from registry.db.database import Database
from registry.errors import RowmillError
from registry.providers.pricing import NANO


class SpendLine(Struct, frozen=True):
    day: date
    pipeline: str
    model: str
    calls: int
    failed_calls: int
    # Input includes the cached tokens, and output the reasoning tokens.
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    usd: float


def report(db: Database, month: str | None = None, name: str | None = None) -> list[SpendLine]:
    """Report calls, tokens and dollars by day, pipeline and model for one UTC month, by default the current one."""
    statement = f"""
        SELECT day, pipeline, provider || '/' || model AS model,
               sum(calls)::bigint AS calls, sum(failed_calls)::bigint AS failed_calls,
               sum(input_tokens)::bigint AS input_tokens, sum(cached_tokens)::bigint AS cached_tokens,
               sum(output_tokens)::bigint AS output_tokens, sum(reasoning_tokens)::bigint AS reasoning_tokens,
               sum(nanodollars)::float8 / {NANO} AS usd
        FROM rowmill.spend, date_trunc('month', coalesce(%(month)s::date, current_date)) AS first
        WHERE day >= first::date AND day < (first + interval '1 month')::date
          AND (%(name)s::text IS NULL OR pipeline = %(name)s)
        GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    """
    with db.transaction() as tx:
        return tx.all(SpendLine, statement, month=month and _first_day(month), name=name)


def _first_day(month: str) -> date:
    if match := re.fullmatch(r"([12]\d{3})[-/.](0?[1-9]|1[0-2])", month.strip()):
        return date(int(match[1]), int(match[2]), 1)
    raise RowmillError(f"{month!r} is not a month; write one like 2025-01")
