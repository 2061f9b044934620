"""Bringing a SQL enrichment up to date, one batch at a time. A batch is written whole or not at all."""

from collections.abc import Sequence

from registry.capture import changes, repeated_keys
from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS, server_message
from registry.db.statements import Statements, as_json, comma_separated, escape_percent, literal, quoted
from registry.plans import grains
from registry.plans.joins import enum_or_null
from registry.plans.plan import Plan
from registry.plans.recipes import Formulas
from registry.queue import lookup_edits, skipped
from registry.queue.groups.selection import chosen_members
from registry.queue.write_backs import WriteBacks
from registry.state.pipelines import Pipeline
from registry.transforms.transform import RefreshFailed
from registry.transforms.verification import differs

sql = Statements(__file__, uses=[changes.sql, skipped.sql])


def query(plan: Plan, formulas: Formulas, within: str = "true", beside: str = "") -> str:
    """A query for the keys (k0, k1, …) and outputs (v0, v1, …) of the source's rows for which `within` holds."""
    key = grains.key_columns(plan, "source")
    columns = comma_separated(
        [
            *(f"{column} AS k{n}" for n, column in enumerate(key)),
            *(f"{formula.sql} AS v{n}" for n, formula in enumerate(formulas.outputs)),
        ]
    )
    rows = f"FROM {beside}{plan.rows} s WHERE {within} AND {grains.eligible(plan)}"
    if not (selection := formulas.members):
        return f"SELECT {columns} {rows}"
    return f"SELECT {columns} {chosen_members(plan, selection, rows)} GROUP BY {key[0]}"


def is_unskipped(pipeline: Pipeline) -> str:
    """The condition that the source row `s` is not skipped history.

    A row stays skipped until a column that the pipeline reads changes, or a backfill writes it.
    """
    plan = pipeline.deployed
    if not pipeline.skips_history or plan.group:
        return "true"
    skipped_row = (
        f"SELECT FROM rowmill.skipped k WHERE k.pipeline_id = {pipeline.id}"
        f" AND k.grain = {grains.grain_of_row(plan, 'source')}"
        f" AND (k.digest = {grains.row_digest(plan)}) IS NOT FALSE"
    )
    return (
        f"(NOT EXISTS ({skipped_row} OFFSET 0) OR EXISTS (SELECT FROM {plan.target} t"
        f" WHERE {grains.same_row(plan)} OFFSET 0))"
    )


class FormulaWriter:
    """Writes the target of a SQL enrichment, either for given grains or for a range of keys."""

    def __init__(self, tx: Transaction, pipeline: Pipeline, formulas: Formulas) -> None:
        self._tx = tx
        self._pipeline = pipeline
        self._plan = pipeline.deployed
        self._formulas = formulas
        self._write_backs = WriteBacks(pipeline) if self._plan.write_back else None

    def take_changes(self, through: int) -> tuple[list[str], bool, bool]:
        """Consume a page of the log.

        Returns the changed grains, whether the page was full, and whether a reconciling backfill is needed.
        """
        plan = self._plan
        pieces = lookup_edits.scan_pieces(self._pipeline.id, plan)
        statement = sql("take_changes", grain=grains.grain_of_image(plan, "image"), **pieces)
        ((changed, is_full, needs_reconcile),) = self._tx.tuples(
            statement, id=self._pipeline.id, through=through, rows=plan.limits.rows_per_scan
        )
        return changed, is_full, needs_reconcile

    def write_grains(self, keys: Sequence[str], wanted: str | None = None) -> int:
        """Write or remove these grains' rows. Returns the rows written. Raises RefreshFailed."""
        plan = self._plan
        within = f"{grains.has_grain(plan, 'source', 'c.grain')} AND {wanted or is_unskipped(self._pipeline)}"
        if plan.group:
            fresh = query(plan, self._formulas, within, "c, ")
        else:
            fresh = f"SELECT s.* FROM c, LATERAL ({query(plan, self._formulas, within)} OFFSET 0) s"

        def attempt(batch: Sequence[str]) -> int:
            repeated_keys.require_none_of(self._tx, plan, batch)
            in_target = grains.has_grain(plan, "target", "c.grain")
            self._remove(in_target, batch)
            written = self._insert(fresh, batch, may_conflict=True)
            self._unskip(in_target, batch)
            if self._write_backs:
                self._write_backs.mark(self._tx, batch)
            return written

        try:
            with self._tx.savepoint():
                return attempt(keys)
        except ROW_ERRORS as error:
            failing, cause = self._tx.first_refused(keys, attempt, error)
        raise RefreshFailed(
            f"the key {as_json(grains.key_of(plan, failing))} fails: {server_message(cause)}"
        ) from cause

    def write_page(self, after: list[str] | None, wanted: str) -> tuple[int, list[str] | None]:
        """Write the next range of keys. Raises RefreshFailed.

        Returns the rows written, and the range's last key if more rows follow.
        """
        plan, tx = self._plan, self._tx
        order = grains.key_columns(plan, "source")
        statement = sql(
            "page_end",
            source=plan.source,
            within=self._range("source", after, None),
            key=comma_separated(order),
            position=comma_separated(f"{column}::text" for column in order),
        )
        last: list[str] | None = tx.value(statement, rows=plan.limits.rows_per_scan)
        in_source, in_target = self._range("source", after, last), self._range("target", after, last)
        try:
            with tx.savepoint():
                # An upsert costs half as much again as an insert, and a first load has nothing to conflict with.
                has_rows = tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {plan.target} t WHERE {in_target})"))
                if has_rows:
                    self._remove(in_target)
                written = self._insert(query(plan, self._formulas, f"{in_source} AND {wanted}"), may_conflict=has_rows)
                self._unskip(in_target)
                if self._write_backs:
                    self._write_backs.mark_range(tx, in_target)
                return written, last
        except ROW_ERRORS:
            in_range = f"SELECT {grains.grain_of_row(plan, 'source')} FROM {plan.source} s WHERE {in_source}"
            self.write_grains(tx.column(escape_percent(in_range)), wanted)
            raise

    def outdated(self, keys: Sequence[str]) -> list[str]:
        """Return the grains whose row in the target is not what the source's row now gives."""
        plan, outputs = self._plan, list(enumerate(self._formulas.outputs))
        statement = sql(
            "outdated",
            fresh=query(plan, self._formulas, grains.has_grain(plan, "source", "c.grain")),
            target=plan.target,
            in_target=grains.has_grain(plan, "target", "c.grain"),
            differs=" OR ".join(differs(output, f"t.{quoted(output.column)}", f"f.v{n}") for n, output in outputs),
        )
        return self._tx.column(statement, grains=as_json(keys))

    def _range(self, side: grains.Side, after: list[str] | None, last: list[str] | None) -> str:
        """The condition that a row's key is in a range.

        Both tables are compared in the source's collation, or their ranges would hold different keys.
        """
        key = self._plan.key

        def bound(texts: list[str]) -> str:
            return comma_separated(
                f"{literal(text)}::{part.type}" + part.collate("source") for text, part in zip(texts, key, strict=True)
            )

        columns = [
            enum_or_null(column, part.type) if side == "target" and part.is_text_in_target else column
            for column, part in zip(grains.key_columns(self._plan, side), key, strict=True)
        ]
        row = f"({comma_separated(columns)})"
        within = " AND ".join(f"{row} {sign} ({bound(texts)})" for sign, texts in ((">", after), ("<=", last)) if texts)
        if within and not after and side == "target" and any(part.is_text_in_target for part in key):
            # A label that has been removed has no place in the order, so the first page takes it.
            return f"({within} OR num_nulls{row} > 0)"
        return within or "true"

    def _remove(self, within: str, keys: Sequence[str] | None = None) -> None:
        plan = self._plan
        pieces = {
            "target": plan.target,
            "rows": plan.rows,
            "same_row": grains.same_row(plan),
            "eligible": grains.eligible(plan),
        }
        statement = sql("remove", using="" if keys is None else "USING c", within=within, **pieces)
        if self._write_backs:
            statement += escape_percent(f" RETURNING {grains.grain_of_row(plan, 'target')}")
            self._write_backs.mark_removed(self._tx, self._tx.column(statement, grains=as_json(keys or [])))
        else:
            self._run(statement, keys)

    def _unskip(self, within: str, keys: Sequence[str] | None = None) -> None:
        """Remove written rows from the skipped history, so that they are rewritten if somebody deletes them."""
        if self._pipeline.skips_history:
            pieces = {"target": self._plan.target, "grain": grains.grain_of_row(self._plan, "target"), "within": within}
            self._run(sql("unskip", id=str(self._pipeline.id), beside="" if keys is None else ", c", **pieces), keys)

    def _insert(self, fresh: str, keys: Sequence[str] | None = None, *, may_conflict: bool) -> int:
        outputs = {quoted(output.column): output for output in self._formulas.outputs}
        key = comma_separated(quoted(part.target) for part in self._plan.key)
        statement = sql("insert", target=self._plan.target, key=key, outputs=comma_separated(outputs), fresh=fresh)
        if may_conflict:
            statement += " " + sql(
                "on_conflict",
                key=key,
                assignments=comma_separated(
                    f"{name} = excluded.{name}" for name in [*outputs, *self._formulas.system_columns]
                ),
                differs=" OR ".join(
                    differs(output, f"t.{name}", f"excluded.{name}") for name, output in outputs.items()
                ),
            )
        return self._run(statement, keys)

    def _run(self, statement: str, keys: Sequence[str] | None) -> int:
        pipeline = self._pipeline
        values = {"generation": pipeline.generation, "adopted": pipeline.adopted, "since": pipeline.question_since}
        return self._tx.run(statement, grains=as_json(keys or []), **values)
