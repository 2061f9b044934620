"""Drawing the sample of an evaluation, with the true values of its rows."""

from typing import Any, NamedTuple

from msgspec import structs

from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.errors import RowmillError, suggest
from registry.kinds.follow.compiler import Compiled
from registry.operations.scoring import allowed_labels
from registry.operations.trial_runs import json_object
from registry.plans import grains
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


class Sample(NamedTuple):
    # The true value of each output that has one, for each grain.
    truths: dict[str, dict[str, Any]]
    # The rows that have a true value, of which the sample was drawn.
    population: int


def draw(
    tx: Transaction, pipeline: Pipeline, compiled: Compiled, truth: dict[str, str], rows: int, seed: int
) -> Sample:
    """`truth` names the column that holds each output's true value. If it is empty, corrections are the truth."""
    outputs = {output.column: output for output in compiled.plan.per_row.outputs}
    if unknown := [name for name in truth if name not in outputs]:
        hint = suggest(unknown[0], outputs) or f"; it has {', '.join(outputs)}"
        raise RowmillError(f"truth: {pipeline.name} has no output {unknown[0]!r}{hint}")
    labelled = _from_columns(compiled, truth) if truth else _from_corrections(pipeline, compiled)
    closed = [f"truth ->> {literal(name)}" for name, output in outputs.items() if allowed_labels(output)]
    stratum = f"coalesce(lower(coalesce({comma_separated(closed)})), '')" if closed else "''"
    drawn = tx.tuples(sql("sample", labelled=labelled, stratum=stratum), rows=rows, seed=seed)
    if not drawn:
        raise RowmillError(
            f"no row of {pipeline.name} has a value in {' or '.join(truth.values())}"
            if truth
            else f"{pipeline.name} has no corrections; name a column of true values with --truth OUTPUT=COLUMN"
        )
    return Sample({grain: values for grain, values, _ in drawn}, drawn[0][2])


def _from_columns(compiled: Compiled, truth: dict[str, str]) -> str:
    """A NULL or a blank text means that nobody has labelled the row."""
    try:
        columns = {output: f"s.{quoted(compiled.scope.read(column).name)}" for output, column in truth.items()}
    except ValueError as error:
        raise RowmillError(f"truth: {error}") from None
    plan = structs.replace(compiled.plan, joins=compiled.scope.joins)
    known = {output: f"CASE WHEN btrim({value}::text) <> '' THEN {value} END" for output, value in columns.items()}
    rows = (
        f"SELECT {grains.grain_of_row(plan, 'source')} AS grain, jsonb_strip_nulls({json_object(known)}) AS truth"
        f" FROM {plan.rows} s WHERE {grains.eligible(plan)} AND num_nonnulls({comma_separated(known.values())}) > 0"
    )
    if plan.group:
        return f"SELECT grain, mode() WITHIN GROUP (ORDER BY truth) AS truth FROM ({rows}) members GROUP BY grain"
    return rows


def _from_corrections(pipeline: Pipeline, compiled: Compiled) -> str:
    plan = compiled.plan
    return sql.script(
        "corrected",
        pipeline_id=str(pipeline.id),
        outputs=comma_separated(literal(output.column) for output in plan.per_row.outputs),
        rows=plan.rows,
        is_row=grains.has_grain(plan, "source", "c.grain"),
        eligible=grains.eligible(plan),
    )
