"""Comparing a target with a recomputation. It calls no model, and changes nothing unless asked to repair."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from registry.capture import changes, repeated_keys
from registry.db.database import Database, Transaction
from registry.db.errors import ROW_ERRORS, server_message
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.errors import RowmillError
from registry.plans import grains
from registry.plans.plan import Formula, Formulas, Rollup
from registry.queue import backfills, differences
from registry.queue.outcomes import Claim
from registry.queue.rows import GrainRow
from registry.settings.model import Settings
from registry.state import audit, pipelines
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms.chat.inputs import InputReader, is_unchanged
from registry.transforms.chat.members import MemberRenderer
from registry.transforms.chat.readers import grain_reader
from registry.transforms.formulas import writer
from registry.transforms.rollup.history import History
from registry.transforms.rollup.queries import RollupQueries, uncut_type

sql = Statements(__file__, uses=[changes.sql])

DifferenceKind = Literal["missing", "extra", "different"]

MAX_EXAMPLES = 20
_PAGE = 1000


class Difference(Struct, frozen=True):
    kind: DifferenceKind
    key: Any


class Verification(Struct, frozen=True):
    name: str
    differences: int
    missing: int
    extra: int
    different: int
    examples: list[Difference]
    repaired: bool


@restarts_after_giving_way
def verify(db: Database, actor: str, name: str, *, repair: bool = False) -> Verification:
    """Compare a target with a recomputation. Queued work, dead letters and skipped history are not differences."""
    counts: Counter[str] = Counter()
    examples: list[Difference] = []
    with db.transaction(bulk=True) as tx:
        tx.script("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        tx.allow_pauses()
        pipeline = pipelines.named(tx, name)
        plan, recipe = pipeline.deployed, pipeline.deployed.recipe
        pipeline.require_resumed()
        if pipeline.hold_reason or not pipeline.started_at:
            raise RowmillError(
                f"{name} is held: {pipeline.hold_reason}" if pipeline.hold_reason else f"{name} has never run"
            )
        history = History(tx, pipeline, recipe) if isinstance(recipe, Rollup) and recipe.keeps_history else None
        if tx.value(sql("is_loading"), id=pipeline.id) or (history and not history.has_started):
            raise RowmillError(f"{name} is still loading or comparing its rows; run `rowmill wait {name}` first")
        try:
            repeated_keys.require_none(tx, plan)
            for kind, key in _differences(tx, db.settings, pipeline):
                counts[kind] += 1
                if len(examples) < MAX_EXAMPLES:
                    examples.append(Difference(kind, key if plan.is_rollup else grains.key_of(plan, key)))
        except ROW_ERRORS as error:
            raise RowmillError(f"{name} cannot be recomputed: {server_message(error)}") from None
    if repair and counts:
        db.retry_on_lock(lambda tx: _repair(tx, actor, name, counts.total()))
    return Verification(
        name, counts.total(), counts["missing"], counts["extra"], counts["different"], examples, repair and bool(counts)
    )


def _repair(tx: Transaction, actor: str, name: str, count: int) -> None:
    """Start a reconciliation, which marks every grain but rewrites or pays for only those that differ."""
    backfills.reconcile(tx, pipelines.locked(tx, name))
    audit.record(tx, actor, name, "repair", differences=count)


def _differences(tx: Transaction, settings: Settings, pipeline: Pipeline) -> Iterator[tuple[DifferenceKind, Any]]:
    recipe = pipeline.deployed.recipe
    if isinstance(recipe, Rollup):
        statement = _of_rollup(pipeline, recipe)
    elif isinstance(recipe, Formulas):
        statement = _of_formulas(pipeline, recipe)
    else:
        statement = differences.by_grain(pipeline.deployed, differences.eligible_grains(pipeline.deployed), "true")
    with tx.connection.cursor("differences") as cursor:
        cursor.execute(statement, {"id": pipeline.id})
        while page := cursor.fetchmany(_PAGE):
            yield from _by_input_hash(tx, settings, pipeline, page) if pipeline.deployed.calls_a_model else page


def _differs(formula: Formula, stored: str, fresh: str) -> str:
    """Return SQL for whether two values differ. Floats get a tolerance, since their sum depends on the order."""
    if formula.natural_type in ("real", "double precision") and formula.type in ("real", "double precision", "numeric"):
        close = (
            f"abs({stored} - {fresh}) <= {1e-4 if 'real' in (formula.type, formula.natural_type) else 1e-9} *"
            f" (1 + abs({fresh}))"
        )
        return f"({stored} IS DISTINCT FROM {fresh} AND ({close} AND {fresh} - {fresh} = 0) IS NOT TRUE)"
    return writer.differs(formula, stored, fresh)


def _of_rollup(pipeline: Pipeline, rollup: Rollup) -> str:
    queries = RollupQueries(pipeline.id, pipeline.deployed, rollup)
    either = [f"coalesce(c.k{n}::{uncut_type(key)}, t.k{n})" for n, key in enumerate(rollup.keys)]
    return sql(
        "of_rollup",
        whole=queries.whole(),
        all_held=queries.all_held(),
        same_group=queries.same_group("c", "t"),
        keys=comma_separated(f"{value} AS k{n}" for n, value in enumerate(either)),
        key=comma_separated(f"{literal(key.column)}, d.k{n}" for n, key in enumerate(rollup.keys)),
        differs=" OR ".join(
            [
                "t.held IS DISTINCT FROM c.state",
                *(_differs(each, f"t.v{n}", f"c.v{n}") for n, each in enumerate(rollup.measures)),
            ]
        ),
        is_frozen="cardinality(t.held) > 1" if queries.keeps_rows else "false",
        grain=queries.grain("d"),
        touched=queries.touched(),
        is_touched=queries.same_group("d", "g"),
    )


def _of_formulas(pipeline: Pipeline, recipe: Formulas) -> str:
    plan = pipeline.deployed
    grain = grains.grain_of_values(plan, [f"f.k{n}" for n in range(len(plan.key))])
    fresh = f"SELECT {grain} AS grain, f.* FROM ({writer.query(plan, recipe)}) f"
    differs = " OR ".join(
        _differs(each, f"t.{quoted(each.column)}", f"f.v{n}") for n, each in enumerate(recipe.outputs)
    )
    return differences.by_grain(plan, fresh, differs)


def _by_input_hash(
    tx: Transaction, settings: Settings, pipeline: Pipeline, page: list[Any]
) -> Iterator[tuple[DifferenceKind, str]]:
    """Yield the missing and extra rows, and those whose inputs have changed since they were answered."""
    plan, most = pipeline.deployed, settings.max_row_bytes
    reader = grain_reader(settings, pipeline)
    inputs = MemberRenderer(plan) if plan.group else InputReader(plan)
    yield from ((kind, grain) for kind, grain in page if kind != "different")
    claims = [Claim(Lease(0, 0), grain, True, None, "none", 0, 0) for kind, grain in page if kind == "different"]
    while claims:
        with tx.by_index():
            found, waiting = reader.read(tx, claims, total_bytes=most, row_bytes=most), []
        for claim, selected in zip(claims, found, strict=True):
            row = GrainRow._make(selected[: len(GrainRow._fields)])
            if row.size is not None and row.size <= most and not row.fits:
                waiting.append(claim)
            elif not row.fits or not _is_answered(inputs, row, selected[len(GrainRow._fields) :]):
                yield "different", claim.grain
        claims = waiting


def _is_answered(inputs: InputReader | MemberRenderer, row: GrainRow, selected: Any) -> bool:
    try:
        return is_unchanged(row.input_hash, inputs.read(selected)[1], trust_new_inputs=True)
    except ValueError:
        return False
