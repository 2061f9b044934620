"""Rewriting grains and a model's answers when a key changes its type or an enum's label is renamed.

Both are stored as text, which does not change with the type. Every table of grains is rewritten in the same way, so
this module does it for all of them, and not each table's own module.
"""

from collections.abc import Mapping
from uuid import uuid4

from registry.capture import cursors
from registry.capture.target_triggers import as_own_write
from registry.db.catalog import Catalog
from registry.db.database import Transaction
from registry.db.statements import NO_TIME_LIMIT, Statements, as_json, literal, quoted
from registry.db.widening import converts_losslessly
from registry.plans import grains
from registry.plans.joins import KeyPart
from registry.plans.plan import Plan, renamed_labels
from registry.queue import backfills, corrections, releases

sql = Statements(__file__)

_TABLES_WITH_GRAINS = ("pending", "dead_letters", "groups", "skipped", "corrections", "write_backs")


def keeps_grains(tx: Transaction, plan: Plan, earlier: Plan) -> bool:
    """Whether every grain of the earlier plan names the same row or group under the new plan."""
    if type(plan.recipe) is not type(earlier.recipe):
        return False
    if not plan.recipe.is_keyed_by_source:
        return True
    return _grouping_column(plan) == _grouping_column(earlier) and keeps_keys(tx, plan, earlier)


def keeps_keys(tx: Transaction, plan: Plan, earlier: Plan) -> bool:
    """Whether every key of the earlier plan is valid as a key of the new plan, whatever computes their rows."""
    if bool(plan.group) != bool(earlier.group) or len(plan.key) != len(earlier.key):
        return False
    return all(_takes_every_value(tx, new, old) for new, old in zip(plan.key, earlier.key, strict=True))


def _grouping_column(plan: Plan) -> str | None:
    return plan.key[0].source if plan.group else None


def _takes_every_value(tx: Transaction, new: KeyPart, old: KeyPart) -> bool:
    """Whether every value of the old type is valid as the new. A text that is no enum label just matches no row."""
    if new.type == old.type or new.base == "enum":
        return True
    # The first release recorded a domain by its own name.
    type_ = Catalog(tx).type_named(old.type)
    return converts_losslessly(type_.plain if type_ else old.type, new.type)


def follow(tx: Transaction, pipeline_id: int, plan: Plan, earlier: Plan) -> None:
    """Rewrite the stored texts that differ under the new plan. `keeps_grains` must be true of the two plans."""
    pairs = list(zip(plan.by_row.key + plan.key, earlier.by_row.key + earlier.key, strict=False))
    if any(_label_list(plan, new) != _label_list(earlier, old) for new, old in pairs):
        # A position may hold a label that is gone, and the labels' order may have changed.
        backfills.rewind(tx, pipeline_id)
        cursors.rewind(tx, pipeline_id)
    if not plan.recipe.is_keyed_by_source:
        return
    _respell_grains(tx, pipeline_id, plan, earlier)
    if not plan.recipe.is_computed_in_sql and plan.target == earlier.target:
        _rename_in_target(tx, pipeline_id, plan, earlier)
        _rename_in_lists(tx, pipeline_id, plan, earlier)


def _label_list(plan: Plan, part: KeyPart) -> list[str]:
    return list(plan.labels.get(part.type, {}).values())


def _renames(plan: Plan, earlier: Plan, type_: str) -> dict[str, str]:
    before = {identity: label for labels in earlier.labels.values() for identity, label in labels.items()}
    return renamed_labels(before, plan.labels.get(type_, {}))


def _renamed(text: str, renames: Mapping[str, str]) -> str:
    return f"coalesce({literal(as_json(renames))}::jsonb ->> {text}, {text})"


def _respell_grains(tx: Transaction, pipeline_id: int, plan: Plan, earlier: Plan) -> None:
    values, is_respelled = [], False
    for text, new, old in zip(grains.key_texts(plan, "grain"), plan.key, earlier.key, strict=True):
        renames = _renames(plan, earlier, new.type)
        values.append(_renamed(text, renames) if new.base == "enum" else f"({text}::{new.type})")
        is_respelled |= bool(renames) or (new.base != old.base and new.base in ("timestamp", "timestamptz"))
    if not is_respelled:
        return
    releases.revoke(tx, pipeline_id)
    # Two labels may have been swapped, so every grain gets a temporary prefix before any takes its new text.
    parameters = {"id": pipeline_id, "prefix": uuid4().hex, "too_long": grains.TOO_LONG}
    tx.script(NO_TIME_LIMIT)
    with tx.reading_whole_tables():
        for table in _TABLES_WITH_GRAINS:
            tx.run(sql("set_grains_aside", table=table, new_grain=grains.grain_of_values(plan, values)), **parameters)
            tx.run(sql("drop_duplicates", table=table), **parameters)
            tx.run(sql("put_grains_back", table=table), **parameters)


def _rename_in_target(tx: Transaction, pipeline_id: int, plan: Plan, earlier: Plan) -> None:
    """Rename labels in the target's text columns. A column of the enum's own type follows by itself."""

    def run(name: str, column: str, renames: Mapping[str, str]) -> None:
        tx.script(NO_TIME_LIMIT)
        with tx.reading_whole_tables():
            tx.run(sql(name, target=plan.target, column=quoted(column)), renames=as_json(renames))

    for part in plan.key:
        if part.is_text_in_target and (renames := _renames(plan, earlier, part.type)):
            prefix = uuid4().hex
            run("drop_rows_written_since", part.target, renames)
            run("rename", part.target, {old: prefix + new for old, new in renames.items()})
            run("rename", part.target, {prefix + new: new for new in renames.values()})
    for output in plan.per_row.outputs:
        if renames := _renames(plan, earlier, output.type):
            corrections.rename_labels(tx, pipeline_id, output.column, renames)
            held = tx.value(sql("column_type"), target=plan.target, column=output.column)
            if held in ("text", "text[]"):
                # Otherwise each renamed value would be recorded as a correction.
                tx.script(as_own_write(pipeline_id))
                run("rename_elements" if output.shape.array else "rename", output.column, renames)


def _rename_in_lists(tx: Transaction, pipeline_id: int, plan: Plan, earlier: Plan) -> None:
    """Rename labels in the lists that child tables copy, and in the corrections of those lists.

    The reconciliation that follows copies them again.
    """
    for child, as_target in zip(plan.child_tables, plan.of_child_tables, strict=True):
        places = [(plan.target, quoted(child.list_column), "true")]
        is_its = f"pipeline_id = {pipeline_id} AND output = {literal(child.list_column)}"
        places += [("rowmill.corrections", column, is_its) for column in ("value", "model_value")]
        for field in as_target.per_row.outputs:
            if renames := _renames(plan, earlier, field.type):
                tx.script(f"{NO_TIME_LIMIT}; {as_own_write(pipeline_id)}")
                for table, column, among in places:
                    statement = sql("rename_in_items", target=table, column=column, among=among)
                    with tx.reading_whole_tables():
                        tx.run(statement, field=field.column, renames=as_json(renames), labels=list(renames))
