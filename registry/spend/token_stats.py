"""The tokens that providers have billed for each recipe's requests, so that estimates need no tokenizer."""

from collections.abc import Mapping
from datetime import timedelta

from msgspec import Struct, structs

from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.providers.pricing import Cost

_ADD = """
INSERT INTO rowmill.token_stats AS y
VALUES (%(question)s, %(calls)s, %(rows)s, %(bytes)s, %(input_tokens)s, %(output_tokens)s)
ON CONFLICT (question) DO UPDATE SET calls = y.calls + excluded.calls, rows = y.rows + excluded.rows,
    bytes = y.bytes + excluded.bytes, input_tokens = y.input_tokens + excluded.input_tokens,
    output_tokens = y.output_tokens + excluded.output_tokens, measured_at = now()
"""


class TokenStats(Struct, gc=False):
    """Totals over a recipe's calls. A repair adds its tokens but no row, since it is part of what its row costs."""

    calls: int = 0
    rows: int = 0
    bytes: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def note(self, rows: int, request_bytes: int, billed: Cost) -> None:
        """Count a call that answered `rows` rows, which is 0 for a repair."""
        self.calls += 1
        self.rows += rows
        self.bytes += request_bytes if rows else 0
        self.input_tokens += billed.input_tokens
        self.output_tokens += billed.output_tokens


def add(tx: Transaction, by_digest: Mapping[str, TokenStats]) -> None:
    """Add to the totals of each recipe, given by `Requests.digest`. They are sorted so that workers cannot deadlock."""
    for digest in sorted(by_digest):
        tx.run(_ADD, question=digest, **structs.asdict(by_digest[digest]))


def expire(tx: Transaction, age: timedelta) -> int:
    """Delete some of the totals that have not grown for this long, and return their number."""
    return delete_expired(tx, "token_stats", "measured_at", age)


def of(tx: Transaction, digest: str) -> TokenStats | None:
    return tx.first(TokenStats, "SELECT * FROM rowmill.token_stats WHERE question = %(q)s AND rows > 0", q=digest)
