"""Counting and pricing the rows that deploying an enrichment or an aggregate would add, remove or make stale."""

from collections.abc import Sequence

from registry.db.database import Database, Transaction
from registry.db.errors import ROW_ERRORS, server_message
from registry.db.names import TableName
from registry.declarations.follow import Declaration
from registry.errors import Invalid
from registry.kinds.follow import dry_run
from registry.kinds.follow.compiler import Compiled
from registry.kinds.follow.deploying import require_all_free, rows_removed
from registry.kinds.kind import Impact
from registry.plans import grains
from registry.plans.distill import STUDENT
from registry.plans.plan import Plan
from registry.queue import backfill_pages, backfills
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.estimates.prices import Price
from registry.transforms.registered import transform_of


def of_declaration(db: Database, stored: Pipeline, declaration: Declaration, changing_feeders: Sequence[str]) -> Impact:
    """Count and price the rows in a read-only transaction. If they cannot be counted, the result says why."""
    impact = Impact()
    with dry_run.reading(db) as tx:
        try:
            with tx.savepoint():
                _count(tx, db.settings, stored, declaration, impact)
        except Invalid:
            if not changing_feeders:
                raise
            reason = f"it reads what {', '.join(changing_feeders)} will write, so its rows cannot be counted yet"
            _note_uncounted(impact, declaration, reason)
        except ROW_ERRORS as error:
            _note_uncounted(impact, declaration, f"reading its rows fails: {server_message(error)}")
    return impact


def _note_uncounted(impact: Impact, declaration: Declaration, reason: str) -> None:
    if declaration.transform.model and declaration.transform.type != "predict":
        impact.added = Price(usd=None, doubts=[reason])
    else:
        impact.notes.append(reason)


def _joins_differently(plan: Plan, earlier: Plan) -> bool:
    before = {join.name: (join.table, join.key) for join in earlier.lookups}
    return any(join.name in before and before[join.name] != (join.table, join.key) for join in plan.lookups)


def _notes_on_copies(compiled: Compiled, earlier: Plan | None) -> list[str]:
    plan, notes = compiled.plan, []
    for each in compiled.children:
        table = TableName.parse(each.child.table)
        if each.is_new:
            notes.append(f"it creates the child table {table}")
        elif added := [column for column in each.missing if column in each.child.columns]:
            notes.append(f"it adds {', '.join(added)} to the child table {table}")
    for child in earlier.child_tables if earlier else ():
        if child.table not in plan.written_tables:
            notes.append(f"{TableName.parse(child.table)} keeps its rows, and is no longer kept current")
    before = [column.column for column in earlier.write_back] if earlier else []
    after = [column.column for column in plan.write_back]
    if added := [name for name in after if name not in before]:
        notes.append(f"it writes {', '.join(added)} back to {TableName.parse(plan.source)}")
    if dropped := [name for name in before if name not in after]:
        notes.append(f"it stops writing {', '.join(dropped)} back; the source keeps the values that it has")
    return notes


def _count(tx: Transaction, settings: Settings, stored: Pipeline, declaration: Declaration, impact: Impact) -> None:
    compiled = dry_run.compile_and_forbid_writes(tx, settings, declaration, None)
    require_all_free(tx, compiled.plan, stored.name)
    plan, earlier, has_target = compiled.plan, stored.plan, dry_run.has_target(compiled)
    is_new = earlier is None or not stored.started_at
    selects_others = earlier is None or is_new or plan.selects_other_rows_than(earlier)
    if compiled.tables.target:
        impact.new_columns = [column for column in compiled.missing if column not in plan.system_columns]
    impact.notes += _notes_on_copies(compiled, earlier)
    if not plan.recipe.is_keyed_by_source:
        if selects_others:
            impact.notes.append("it is built whole, from every row of its source")
        return
    pipeline = dry_run.as_deployed(tx, stored, compiled)
    estimator = transform_of(plan).estimator(tx, settings, pipeline, has_target=has_target)
    written = f"EXISTS (SELECT FROM {plan.target} t WHERE {grains.same_row(plan)} AND t._generation IS NOT NULL)"
    is_voided = earlier is not None and plan.recipe.voids_results_of(earlier.recipe)
    if selects_others:
        # A pipeline that starts on a filled target pays for the rows whose inputs have changed since. So does one whose
        # lookup now leads to other rows.
        may_pay_again = plan.recipe.costs_money and (is_new or (earlier and _joins_differently(plan, earlier)))
        unwritten = f"NOT {written}" if has_target and not (may_pay_again or is_voided) else "true"
        impact.added = estimator.price(
            f"{backfill_pages.covers(pipeline, backfills.Extent(kind='first_load'))} AND {unwritten}", "none"
        )
    if earlier and has_target:
        impact.removed = rows_removed(tx, earlier, compiled)
        if is_voided:
            impact.notes.append("every row is computed again, since the earlier results cannot stand beside the new")
        elif plan.recipe != earlier.recipe:
            impact.stale = estimator.price(written, "inputs")
            if not plan.recipe.costs_money and impact.stale.rows > 0:
                impact.notes.append("stale rows are rewritten at once")
        elif plan.voids_student_of(earlier):
            by_student = f"SELECT FROM {plan.target} t WHERE {grains.same_row(plan)} AND t._answered_by = '{STUDENT}'"
            impact.stale = estimator.price(f"EXISTS ({by_student})", "inputs")
