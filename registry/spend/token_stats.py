"""What providers have billed for a question's requests, so that estimates need no tokenizer."""

from collections.abc import Mapping

from msgspec import Struct, structs

from registry.db.database import Transaction
from registry.providers.pricing import Cost

_ADD = """
INSERT INTO rowmill.token_stats AS y
VALUES (%(question)s, %(calls)s, %(rows)s, %(bytes)s, %(input_tokens)s, %(output_tokens)s)
ON CONFLICT (question) DO UPDATE SET calls = y.calls + excluded.calls, rows = y.rows + excluded.rows,
    bytes = y.bytes + excluded.bytes, input_tokens = y.input_tokens + excluded.input_tokens,
    output_tokens = y.output_tokens + excluded.output_tokens, measured_at = now()
"""


class TokenStats(Struct, gc=False):
    """Totals. A repair adds its tokens and no row, since it is part of what a row costs."""

    calls: int = 0
    rows: int = 0
    bytes: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def note(self, rows: int, request_bytes: int, billed: Cost) -> None:
        self.calls += 1
        self.rows += rows
        self.bytes += request_bytes if rows else 0
        self.input_tokens += billed.input_tokens
        self.output_tokens += billed.output_tokens


def add(tx: Transaction, by_question: Mapping[str, TokenStats]) -> None:
    for question in sorted(by_question):
        tx.run(_ADD, question=question, **structs.asdict(by_question[question]))


def of(tx: Transaction, question: str) -> TokenStats | None:
    return tx.first(TokenStats, "SELECT * FROM rowmill.token_stats WHERE question = %(q)s AND rows > 0", q=question)
