"""The `Transform` of a rollup."""

from collections.abc import Iterator
from typing import Any

from registry.db.database import Transaction
from registry.db.statements import comma_separated, quoted
from registry.declarations.follow import Declaration
from registry.errors import Problem
from registry.planning.scope import Scope
from registry.planning.tables import MissingIndex, Tables
from registry.plans.plan import Plan
from registry.plans.recipes import Rollup
from registry.queue import backfills, scans, target_checks
from registry.settings.model import Settings
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms import previews, verification
from registry.transforms.previews import PreviewColumn, TransformPreview
from registry.transforms.rollup import hidden_groups, history, keys, target
from registry.transforms.rollup.compiler import compile_rollup
from registry.transforms.rollup.history import History
from registry.transforms.rollup.queries import RollupQueries
from registry.transforms.rollup.writer import RollupWriter
from registry.transforms.transform import CompiledRecipe, HistoryLoss, Refreshed, Transform
from registry.transforms.verification import DifferenceKind

_PREVIEW_GROUPS = 20


class RollupTransform(Transform):
    declared_as = "aggregate"
    recipe_type = Rollup
    recipe: Rollup
    needs_one_snapshot = True

    @classmethod
    def compile(cls, scope: Scope, declaration: Declaration) -> CompiledRecipe:
        return compile_rollup(scope, declaration)

    def missing_index(self, scope: Scope) -> MissingIndex | None:
        table, columns = keys.best_index(scope, self.recipe.keys)
        # Deltas find no rows by the rollup's keys.
        if self.recipe.from_state is not None or len(self.plan.slicing) >= len(columns):
            return None
        return MissingIndex(f"each refresh reads {'too much' if self.plan.slicing else 'all'}", table, columns)

    def target_problems(self, scope: Scope) -> list[Problem]:
        return target.problems(scope, self.plan)

    def target_ddl(self, tables: Tables, missing: dict[str, str]) -> list[str]:
        if tables.target:
            return super().target_ddl(tables, missing) + target.replace_key(tables, self.recipe)
        return [target.create_table(self.plan.target, self.recipe, missing)]

    def paging_columns(self, tx: Transaction) -> list[str]:
        return [target.SURROGATE] if target.has_surrogate(tx, self.plan.target) else self.plan.target_key

    def preview(self, tx: Transaction, settings: Settings) -> TransformPreview:
        plan, rollup = self.plan, self.recipe
        shown_keys = [] if rollup.is_grand_total else rollup.keys
        columns = [PreviewColumn(key.column, "key", key.type) for key in shown_keys]
        columns += [PreviewColumn(measure.column, "measure", measure.type) for measure in rollup.measures]
        outputs = [*shown_keys, *rollup.measures]
        selected = comma_separated(f"{output.sql} AS {quoted(output.column)}" for output in outputs)
        group_by = comma_separated([*(key.grouped_by for key in shown_keys), *rollup.dependent_columns]) or "()"
        statement = f"SELECT {selected}\nFROM {plan.rows} s\nWHERE {plan.filter or 'true'}\nGROUP BY {group_by}"
        if rollup.having:
            statement += f"\nHAVING {rollup.having}"
        order = comma_separated(f"{quoted(key.column)} DESC NULLS LAST" for key in shown_keys) or "2"
        rows, groups = previews.first_rows(tx, statement, f"ORDER BY {order} LIMIT {_PREVIEW_GROUPS}")
        notes = previews.narrowing_notes(rollup.outputs)
        if rollup.having and not rows:
            notes.append(previews.Note("info", "No group is shown", "A group has a row only while it meets HAVING."))
        return TransformPreview(columns, notes, rows, statement=statement, groups=groups)

    def is_loaded(self, tx: Transaction, pipeline: Pipeline) -> bool:
        return not self.recipe.keeps_history or History(tx, pipeline, self.recipe).has_started

    def differences(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline
    ) -> Iterator[tuple[DifferenceKind, Any]]:
        statement = RollupQueries(pipeline.id, self.plan, self.recipe).differences()
        for page in verification.pages(tx, statement, pipeline.id):
            yield from page

    def refresh(self, tx: Transaction, pipeline: Pipeline, lease: Lease) -> Refreshed:
        """Consume the log. Any backfill is served by a rebuild, which finishes it in this one transaction."""
        running = backfills.unmarked(tx, pipeline.id)
        if not running and not scans.has_changes_due(tx, pipeline):
            return Refreshed()
        is_requested = any(backfill.kind == "requested" for backfill in running)
        has_checksum = self.plan.checks_target
        whole = bool(running) or (has_checksum and not target_checks.matches_checksum(tx, pipeline))
        written = RollupWriter(tx, pipeline, self.recipe).refresh(whole=whole, is_requested=is_requested)
        if has_checksum:
            target_checks.store_checksum(tx, pipeline)
        for backfill in running:
            backfills.record_page(tx, backfill, "marked", None, written)
            backfills.finish_settled(tx)
        return Refreshed(written)

    def release_log(self, tx: Transaction, pipeline: Pipeline) -> bool:
        if self.recipe.keeps_history:
            # A rebuild cannot find a row that was inserted and deleted, so the history takes the log first.
            kept = History(tx, pipeline, self.recipe)
            if kept.needs_log_to_start():
                return False
            kept.take_log()
        return True

    def note_partitions(self, tx: Transaction, pipeline: Pipeline, table_ids: list[int]) -> None:
        if self.recipe.keeps_history:
            History(tx, pipeline, self.recipe).note_partitions(table_ids)

    def history_loss(self, tx: Transaction, pipeline_id: int, successor: Plan) -> HistoryLoss | None:
        plan = self.plan
        if not self.recipe.keeps_history:
            return None
        if (plan.target, self.recipe.digest) != (successor.target, successor.recipe.history_digest):
            return "recipe"
        # Kept rows can be counted again by the new function, but kept totals cannot.
        has_replaced_function = not set(plan.definitions) <= set(successor.definitions)
        return "function" if has_replaced_function and history.has_totals(tx, pipeline_id) else None

    def prepare_for(self, tx: Transaction, pipeline_id: int, successor: Plan) -> None:
        loss = self.history_loss(tx, pipeline_id, successor)
        if loss or self.recipe.history_digest != successor.recipe.history_digest:
            history.purge(tx, pipeline_id)
        if loss == "function":
            # Otherwise the rebuild would treat whatever the target has counted beyond the source's rows as history.
            tx.script(f"UPDATE {successor.target} SET _recipe = NULL WHERE _generation IS NOT NULL")

    @classmethod
    def purge(cls, tx: Transaction, pipeline_id: int) -> None:
        hidden_groups.purge(tx, pipeline_id)
        history.purge(tx, pipeline_id)
