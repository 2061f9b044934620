"""A rollup's groups that cannot be written. Each becomes a dead letter, and the rest of the rollup goes on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import psycopg

from registry.db.database import Transaction
from registry.db.errors import server_message
from registry.db.statements import Statements, comma_separated, literal
from registry.plans.recipes import Rollup
from registry.queue import dead_letters
from registry.state.pipelines import Pipeline
from registry.transforms.rollup.queries import RollupQueries

sql = Statements(__file__)

# The key is too long for the target's index or column, is NULL, or refers to a row that has been deleted.
GROUP_ERRORS = (
    psycopg.errors.ProgramLimitExceeded,
    psycopg.errors.StringDataRightTruncation,
    psycopg.errors.NotNullViolation,
    psycopg.errors.ForeignKeyViolation,
)

# An index holds any key up to this size. Whether it holds a longer key depends on how well the key compresses.
_SAFE_KEY_BYTES = 2000
_FROZEN = (
    "the group has changed, but an earlier release kept no copy of some of its deleted rows, so it keeps its old"
    " values; delete its row from the target to have it made from the rows that are known"
)


class _NewGroup(NamedTuple):
    grain: str
    key_bytes: int
    as_json: str


class FailedGroups:
    """Finds the groups that the target refuses, and records them as dead letters.

    The argument `fresh` is always a query of whole groups, each with the `tid` of its row in the target.
    """

    def __init__(self, tx: Transaction, pipeline: Pipeline, rollup: Rollup, queries: RollupQueries) -> None:
        self._tx, self._pipeline, self._rollup, self._queries = tx, pipeline, rollup, queries
        self._errors: dict[str, str] = {}
        self._has_foreign_key = tx.value(sql("has_foreign_key"), target=pipeline.deployed.target)

    def may_fail(self, alias: str) -> str:
        """The condition that the target may refuse a new group, which must then be inserted separately."""
        if self._has_foreign_key:
            return "true"
        conditions = [f"{self._key_bytes(alias)} > {_SAFE_KEY_BYTES}"]
        for name, key in zip(self._queries.keys, self._rollup.keys, strict=True):
            conditions.append(f"{alias}.{name} IS NULL")
            if key.base in ("varchar", "bpchar"):
                # A cast truncates a value that an insert would refuse.
                conditions.append(f"length({alias}.{name}::{key.type}) < length({alias}.{name})")
        return f"({' OR '.join(conditions)})"

    def insert_new_groups(self, fresh: str, insert: Callable[[str], int]) -> int:
        """Try each new group that may fail. `insert` writes a query's groups. Returns the rows written."""
        names = self._queries.keys + self._queries.values
        types = comma_separated(
            f"{name} {output.type}" for name, output in zip(names, self._rollup.outputs, strict=True)
        )

        def attempt(groups: Sequence[_NewGroup]) -> int:
            rows = literal(f"[{comma_separated(group.as_json for group in groups)}]")
            return insert(f"SELECT * FROM jsonb_to_recordset({rows}) AS f ({types}, state numeric[])")

        pieces = {"grain": self._queries.grain("f"), "bytes": self._key_bytes("f"), "may_fail": self.may_fail("f")}
        rows = self._tx.tuples(sql("new_groups", fresh=fresh, columns=comma_separated(names), **pieces))
        written, refused = self._tx.isolate_failures([_NewGroup(*row) for row in rows], attempt) if rows else ([], [])
        for group, error in refused:
            what = f"its key of {group.key_bytes:,} bytes" if group.key_bytes > _SAFE_KEY_BYTES else "it"
            self._errors[group.grain] = f"the target refuses {what}: {server_message(error)}"
        return sum(written)

    def note_changed_frozen_groups(self, fresh: str) -> None:
        """Note an error for each frozen group whose rows have changed."""
        pieces = {"all_held": self._queries.all_held(), "checksum": self._queries.checksum("f")}
        changed = self._tx.column(sql("changed_frozen_groups", fresh=fresh, grain=self._queries.grain("t"), **pieces))
        self._errors |= dict.fromkeys(changed, _FROZEN)

    def record(self, touched: str | None) -> None:
        """Replace the dead letters of the groups that the query `touched` gives, or of all groups."""
        among = f"grain IN (SELECT {self._queries.grain('g')} FROM ({touched}) g)" if touched else "true"
        dead_letters.replace_failed_writes(self._tx, self._pipeline, self._errors, among)

    def _key_bytes(self, alias: str) -> str:
        return " + ".join(f"coalesce(octet_length({alias}.{name}::text), 0)" for name in self._queries.keys)
