"""The stored results of `rowmill eval`. They stay for as long as their pipeline does."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import as_json
from registry.state import pipelines

_ADD = """
INSERT INTO rowmill.evaluations (pipeline_id, generation, evaluated_by, result)
VALUES (%(pipeline_id)s, %(generation)s, %(actor)s, %(result)s) RETURNING id
"""
_PAGE = """
SELECT id, generation, evaluated_at, evaluated_by, result FROM rowmill.evaluations
WHERE pipeline_id = %(pipeline_id)s AND (id < %(before)s) IS NOT FALSE ORDER BY id DESC LIMIT %(limit)s
"""


class StoredResult(Struct, frozen=True):
    id: int
    generation: int | None
    evaluated_at: datetime
    evaluated_by: str
    result: dict[str, Any]


def add(tx: Transaction, pipeline_id: int, generation: int | None, actor: str, result: object) -> int:
    pipelines.keep(tx, pipeline_id)
    return int(tx.value(_ADD, pipeline_id=pipeline_id, generation=generation, actor=actor, result=as_json(result)))


def set_generation(tx: Transaction, result_id: int, generation: int) -> None:
    """Record that the declaration which was evaluated has since been saved as this generation."""
    tx.run("UPDATE rowmill.evaluations SET generation = %(to)s WHERE id = %(id)s", id=result_id, to=generation)


def page(tx: Transaction, pipeline_id: int, before: int | None, limit: int) -> list[StoredResult]:
    return tx.all(StoredResult, _PAGE, pipeline_id=pipeline_id, before=before, limit=limit)
