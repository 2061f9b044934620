"""The `Transform` of a SQL enrichment."""

from collections.abc import Iterator, Sequence
from typing import Any

from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS, server_message
from registry.db.statements import comma_separated, quoted
from registry.declarations.follow import Declaration
from registry.planning.groupings import compile_selection
from registry.planning.keys import enrichment_key
from registry.planning.scope import Scope
from registry.plans import grains
from registry.plans.recipes import Formulas
from registry.queue import differences
from registry.settings.model import Settings
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms import explanations, previews, verification
from registry.transforms.explanations import Derivation, WrittenRow
from registry.transforms.formulas import refresh, writer
from registry.transforms.formulas.compiler import compile_formulas
from registry.transforms.previews import PreviewColumn, TransformPreview
from registry.transforms.transform import CompiledRecipe, Refreshed, Transform
from registry.transforms.verification import DifferenceKind, differs_beyond_rounding


class FormulaTransform(Transform):
    declared_as = "sql"
    recipe_type = Formulas
    recipe: Formulas

    @classmethod
    def compile(cls, scope: Scope, declaration: Declaration) -> CompiledRecipe:
        key, members = enrichment_key(scope, declaration), compile_selection(scope, declaration)
        return CompiledRecipe(compile_formulas(scope, declaration.transform.outputs, key, members), key)

    def preview(self, tx: Transaction, settings: Settings) -> TransformPreview:
        plan, outputs = self.plan, self.recipe.outputs
        columns = previews.key_columns(plan) + [
            PreviewColumn(output.column, "output", output.type) for output in outputs
        ]
        key = comma_separated(grains.key_columns(plan, "source"))
        newest = writer.query(plan, self.recipe, f"({key}) IN (SELECT {key} FROM ({previews.newest_rows(plan)}) s)")
        statement = f"SELECT *\nFROM ({newest}) AS fresh ({comma_separated(quoted(column.name) for column in columns)})"
        order = comma_separated(f"{quoted(part.source)} DESC" for part in plan.key)
        rows, _ = previews.first_rows(tx, statement, f"ORDER BY {order}")
        return TransformPreview(columns, previews.narrowing_notes(outputs), rows, statement=statement)

    def differences(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline
    ) -> Iterator[tuple[DifferenceKind, Any]]:
        plan = self.plan
        fresh_grain = grains.grain_of_values(plan, [f"f.k{n}" for n in range(len(plan.key))])
        fresh = f"SELECT {fresh_grain} AS grain, f.* FROM ({writer.query(plan, self.recipe)}) f"
        for page in verification.pages(tx, differences.by_grain(plan, fresh, self._differs()), pipeline.id):
            yield from ((kind, grains.key_of(plan, grain)) for kind, grain in page)

    def outdated(self, tx: Transaction, settings: Settings, pipeline: Pipeline, keys: Sequence[str]) -> set[str]:
        return set(writer.FormulaWriter(tx, pipeline, self.recipe).outdated(keys))

    def explain(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str, row: WrittenRow | None
    ) -> Derivation:
        """The target keeps no hash of the inputs, so the row is computed again and compared."""
        plan, derivation = self.plan, super().explain(tx, settings, pipeline, grain, row)
        derivation.inputs = explanations.source_values(tx, plan, grain)
        fresh = writer.query(plan, self.recipe, grains.has_grain(plan, "source", "c.grain"))
        in_target = grains.has_grain(plan, "target", "c.grain")
        differing = f"SELECT true FROM ({fresh}) f, {plan.target} t WHERE {in_target} AND ({self._differs()})"
        try:
            with tx.savepoint():
                derivation.have_inputs_changed = bool(explanations.for_grain(tx, differing, grain))
        except ROW_ERRORS as error:
            derivation.have_inputs_changed = True
            derivation.notes.append(f"Its expressions fail: {server_message(error)}")
        return derivation

    def _differs(self) -> str:
        """The condition that the target's row `t` differs from the freshly computed row `f`."""
        return " OR ".join(
            differs_beyond_rounding(output, f"t.{quoted(output.column)}", f"f.v{n}")
            for n, output in enumerate(self.recipe.outputs)
        )

    def refresh(self, tx: Transaction, pipeline: Pipeline, lease: Lease) -> Refreshed:
        formula_writer = writer.FormulaWriter(tx, pipeline, self.recipe)
        if self.plan.group:
            return refresh.refresh_groups(tx, pipeline, self.plan.group, formula_writer, lease)
        return refresh.refresh_rows(tx, pipeline, formula_writer)
