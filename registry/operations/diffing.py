"""What applying declarations would change, and what it would cost to bring their targets up to date."""

from collections.abc import Sequence

from msgspec import Struct, field

from registry.db.database import Database, Transaction
from registry.db.errors import ROW_ERRORS, server_message
from registry.db.retries import restarts_after_giving_way
from registry.declarations.edits import Edit, edits
from registry.declarations.follow import Declaration
from registry.errors import Invalid
from registry.kinds.drafts import Draft, complaint
from registry.kinds.follow import dry_run
from registry.kinds.follow.deploying import require_free, rows_removed
from registry.kinds.ordering import feeders, in_dependency_order
from registry.kinds.sql import removals
from registry.kinds.sql.declaration import SqlPipeline
from registry.operations import versions
from registry.operations.arguments import Generation
from registry.operations.versions import Change
from registry.plans import grains
from registry.queue import backfill_pages, backfills
from registry.settings.model import Settings
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.estimates.prices import Price
from registry.transforms.estimates.ranges import Range, summed
from registry.transforms.registered import transform_of


class PipelineDiff(Struct):
    """What applying one declaration would change and cost."""

    name: str
    change: Change
    # Compared with the deployed version.
    edits: list[Edit]
    # `added` covers the rows that the enabled pipeline writes by itself. `stale` covers those that keep their values
    # until a backfill.
    added: Price = field(default_factory=Price)
    stale: Price = field(default_factory=Price)
    removed: int = 0
    new_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Diff(Struct, frozen=True):
    pipelines: list[PipelineDiff]
    # Stored pipelines that are not among these declarations. Applying leaves them as they are.
    absent: list[str]
    # None if a price is missing.
    usd: Range | None


@restarts_after_giving_way
def diff(db: Database, drafts: Sequence[Draft]) -> Diff:
    """Report what applying these declarations would change and cost. Nothing is changed."""
    diffs: dict[str, PipelineDiff] = {}
    faults, fed_by = [], feeders(drafts)
    for draft in in_dependency_order(drafts):
        name = draft.declaration.name
        changing = [writer for writer in fed_by[name] if writer not in diffs or diffs[writer].change != "unchanged"]
        try:
            # Each declaration gets its own transaction, so that no snapshot is held for the whole diff.
            with dry_run.reading(db) as tx:
                diffs[name] = _diff_one(tx, db.settings, draft, changing)
            if isinstance(draft.declaration, SqlPipeline) and diffs[name].change != "unchanged":
                _count_removals(db, draft.declaration, diffs[name])
        except Invalid as invalid:
            faults.append((draft, invalid.problems))
    if faults:
        raise complaint(faults)
    with db.transaction() as tx:
        absent = [name for name in tx.column("SELECT name FROM rowmill.pipelines ORDER BY 1") if name not in diffs]
    amounts = [price.usd for result in diffs.values() for price in (result.added, result.stale)]
    return Diff(list(diffs.values()), absent, None if None in amounts else summed(filter(None, amounts)))


def diff_saved(db: Database, name: str, *, generation: Generation | None = None, previous: bool = False) -> Diff:
    """Report what deploying a saved version would change and cost.

    That is the working version, unless `generation` names another or `previous` asks for the one deployed before.
    """
    result = diff(db, [versions.draft_of(db, name, generation or (versions.previous(db, name) if previous else None))])
    return Diff(result.pipelines, [], result.usd)


def _diff_one(tx: Transaction, settings: Settings, draft: Draft, changing: list[str]) -> PipelineDiff:
    declaration = draft.declaration
    stored = pipelines.find(tx, declaration.name) or pipelines.unsaved(tx, declaration.name)
    changes = (
        list(edits(pipelines.version(tx, stored, stored.generation), declaration.as_written()))
        if stored.generation
        else []
    )
    result = PipelineDiff(
        stored.name, "changed" if changes else "unchanged" if stored.generation else "created", changes
    )
    if not isinstance(declaration, Declaration):
        if missing_fields := declaration.missing_fields():
            raise Invalid(missing_fields)
        if declaration.kind == "sql" and result.change != "unchanged":
            result.notes.append("it runs when it is deployed, if it is enabled")
        return result
    if result.change == "unchanged" and stored.started_at:
        return result
    try:
        with tx.savepoint():
            _count(tx, settings, stored, declaration, result)
    except Invalid:
        if not changing:
            raise
        _note_uncounted(
            result, declaration, f"it reads what {', '.join(changing)} will write, so its rows cannot be counted yet"
        )
    except ROW_ERRORS as error:
        _note_uncounted(result, declaration, f"reading its rows fails: {server_message(error)}")
    return result


def _count_removals(db: Database, declaration: SqlPipeline, result: PipelineDiff) -> None:
    for removal in removals.find(db, declaration, {}):
        if removal.rows is None:
            result.notes.append(removal.problem().message)
        else:
            result.removed += removal.rows


def _note_uncounted(result: PipelineDiff, declaration: Declaration, reason: str) -> None:
    if declaration.transform.model:
        result.added = Price(usd=None, doubts=[reason])
    else:
        result.notes.append(reason)


def _count(
    tx: Transaction, settings: Settings, stored: Pipeline, declaration: Declaration, result: PipelineDiff
) -> None:
    compiled = dry_run.compile_and_forbid_writes(tx, settings, declaration, None)
    require_free(tx, compiled.tables.target_name, stored.name)
    plan, earlier, has_target = compiled.plan, stored.plan, dry_run.has_target(compiled)
    is_new = earlier is None or not stored.started_at
    selects_others = earlier is None or is_new or plan.selects_other_rows_than(earlier)
    if compiled.tables.target:
        result.new_columns = [column for column in compiled.missing if column not in plan.recipe.system_columns]
    if not plan.recipe.is_keyed_by_source:
        if selects_others:
            result.notes.append("it is built whole, from every row of its source")
        return
    pipeline = dry_run.as_deployed(tx, stored, compiled)
    estimator = transform_of(plan).estimator(tx, settings, pipeline, has_target=has_target)
    written = f"EXISTS (SELECT FROM {plan.target} t WHERE {grains.same_row(plan)} AND t._generation IS NOT NULL)"
    if selects_others:
        # A pipeline that starts on a filled target pays for the rows whose inputs have changed since.
        unwritten = f"NOT {written}" if has_target and not (is_new and plan.recipe.costs_money) else "true"
        result.added = estimator.price(
            f"{backfill_pages.covers(pipeline, backfills.Extent(kind='first_load'))} AND {unwritten}", "none"
        )
    if earlier and has_target:
        result.removed = rows_removed(tx, earlier, compiled)
        if plan.recipe != earlier.recipe:
            result.stale = estimator.price(written, "inputs")
            if not plan.recipe.costs_money and result.stale.rows > 0:
                result.notes.append("stale rows are rewritten at once")
