"""The parts of a preview that per-row transforms share: their columns, and the inputs of the newest rows."""

from typing import Any

from registry.db.database import Transaction
from registry.db.statements import comma_separated, escape_percent
from registry.plans import grains
from registry.plans.plan import Plan
from registry.transforms import previews
from registry.transforms.per_row.inputs import InputReader, input_columns
from registry.transforms.per_row.values import decode_json
from registry.transforms.previews import PreviewColumn, TransformPreview, failing_row_note


def columns(plan: Plan) -> list[PreviewColumn]:
    recipe, types = plan.per_row, {column.name: column.type for column in plan.reads}
    inputs = [
        PreviewColumn(input_.name, "input", types[input_.column] if input_.column else "jsonata")
        for input_ in recipe.inputs
    ]
    outputs = []
    for output in recipe.outputs:
        outputs.append(PreviewColumn(output.column, "output", output.type, output.description))
        outputs += [
            PreviewColumn(f"{output.column}.{field.column}", "output", field.type, field.description)
            for field in output.fields or ()
        ]
    return previews.key_columns(plan) + inputs + outputs


def newest_inputs(tx: Transaction, plan: Plan) -> list[Any]:
    """Return the grain of each of the newest rows, followed by its `input_columns` unless the plan has groups."""
    selected = [grains.grain_of_row(plan, "source"), *([] if plan.group else input_columns(plan))]
    return tx.tuples(escape_percent(f"SELECT {comma_separated(selected)} FROM ({previews.newest_rows(plan)}) s"))


def of_json_inputs(tx: Transaction, plan: Plan) -> TransformPreview:
    """Preview a plan whose recipe `takes_json_inputs`."""
    result, reader, names = TransformPreview(columns(plan), []), InputReader(plan), plan.per_row.placeholders
    for grain, *selected in newest_inputs(tx, plan):
        values = dict.fromkeys(names)
        try:
            values.update(zip(names, map(decode_json, reader.read(selected)[0]), strict=True))
        except (ValueError, RecursionError) as error:
            result.notes.append(failing_row_note(grain, error))
        result.rows.append(preview_row(plan, grain, values))
    return result


def preview_row(plan: Plan, grain: str, inputs: dict[str, Any]) -> dict[str, Any]:
    return previews.shortened(inputs) | grains.key_columns_of(plan, grain)
