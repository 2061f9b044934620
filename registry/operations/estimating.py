"""Estimating the cost of a first load or a backfill, without calling a model."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from msgspec import structs

from registry.db.database import Database, Transaction
from registry.db.errors import reporting_row_errors
from registry.db.names import TableName
from registry.db.retries import restarts_after_giving_way
from registry.errors import RowmillError
from registry.kinds.follow import dry_run
from registry.learning.distillation.shapes import MIN_POOL_TEXTS
from registry.operations.arguments import NO_CHOICE, RowSelection
from registry.queue import backfill_pages
from registry.queue.backfills import Extent
from registry.queue.outcomes import Force
from registry.settings.model import Settings
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.distillation import forecasting
from registry.transforms.distillation.forecasting import DistillationForecast
from registry.transforms.estimates.estimator import Estimator
from registry.transforms.estimates.prices import Price, Recurring
from registry.transforms.registered import per_row_transform_of, transform_of

Purpose = Literal["first_load", "backfill"]


class Estimate(Price, kw_only=True):
    name: str
    generation: int
    of: Purpose
    # Whether `rows` counts groups.
    is_grouped: bool
    # Whether the token counts are scaled by what the provider has billed for this same prompt.
    is_measured: bool
    # The duration with live calls. None if a budget of zero would never let the work finish.
    seconds: float | None
    limited_by: str | None
    recurring: Recurring | None
    notes: list[str]
    # What `distill` is expected to save. Every other figure is without it, so that `max_usd` holds with no student.
    distillation: DistillationForecast | None = None


def extent_of(rows: RowSelection) -> Extent:
    """Translate a user's choice of rows into the extent of a backfill."""
    force: Force = "answers" if rows.force else "inputs"
    return Extent(
        first_day=rows.first_day, last_day=rows.last_day, stale_only=rows.stale, row_limit=rows.limit, force=force
    )


def check_extent(tx: Transaction, pipeline: Pipeline, extent: Extent) -> None:
    """Raise RowmillError if the pipeline cannot be backfilled over this extent."""
    plan = pipeline.deployed
    if not plan.recipe.is_keyed_by_source and (extent.first_day or extent.row_limit):
        raise RowmillError(f"{pipeline.name} is a rollup, which is rebuilt whole; use --all")
    if extent.row_limit and not plan.recipe.costs_money:
        raise RowmillError("--limit is for a pipeline that calls a model")
    if not (extent.first_day and extent.last_day):
        return
    if plan.time_column is None:
        raise RowmillError(
            f"{TableName.parse(plan.source)} has no one obvious time column; declare time_column, or use --all"
        )
    if extent.last_day < extent.first_day:
        raise RowmillError(f"the window ends on {extent.last_day}, before it starts on {extent.first_day}")
    if extent.last_day > (today := tx.now().date()):
        raise RowmillError(f"the window ends on {extent.last_day}, in the future; today is {today} in UTC")


@restarts_after_giving_way
def estimate(
    db: Database,
    name: str,
    rows: RowSelection = NO_CHOICE,
    *,
    first_load: bool = False,
    deployed: bool = False,
    forecast: bool = True,
) -> Estimate:
    """Estimate the cost and the duration of a first load or a backfill. No model is called.

    It uses the working version, unless `deployed` is set. Without a choice of rows, it covers the first load of a
    pipeline that has never started, and otherwise a backfill of all rows. With `forecast`, a version that has
    `distill` also gets a forecast of what each tolerance would save, which takes some seconds.
    """
    with dry_run.reading(db) as tx:
        stored = pipelines.named(tx, name)
        generation = (deployed and stored.generation) or stored.working_generation
        compiled = dry_run.compile_version(tx, db.settings, stored, generation, "estimating")
        pipeline, has_target = dry_run.as_deployed(tx, stored, compiled), dry_run.has_target(compiled)
        is_backfill = not first_load and (rows != NO_CHOICE or stored.started_at)
        extent = extent_of(rows) if is_backfill else Extent(kind="first_load")
        check_extent(tx, pipeline, extent)
        estimator = transform_of(compiled.plan).estimator(tx, db.settings, pipeline, has_target=has_target)
        with reporting_row_errors(f"{name}: reading its rows fails"):
            price = estimator.price(_covered_rows(pipeline, extent, has_target), extent.force, extent.row_limit)
            recurring = estimator.recurring()
            make_forecast = None
            # The deployed version is priced just before a backfill, when only that backfill's saving matters.
            if forecast and compiled.plan.distill and (_has_rounds(pipeline, extent, price) or not deployed):
                make_forecast = _prepare_forecast(tx, db.settings, pipeline, estimator, extent, price, has_target)
        seconds, limited_by = estimator.duration(price)

    notes = estimator.notes(price)
    if price.calls and compiled.plan.group:
        notes.append("a group that is not ready is paid for when it is")
    if compiled.plan.lookups and compiled.plan.recipe.costs_money:
        notes.append("editing a looked-up value also costs a call for each row that reads it")
    if price.calls and compiled.plan.distill:
        notes.append("the calls, the price and the time are without distillation, and so are the high end")
    if recurring is None:
        notes.append("the recurring cost needs a time_column, or a day of live calls")
    return Estimate(
        **structs.asdict(price),
        name=name,
        generation=generation,
        of="backfill" if is_backfill else "first_load",
        is_grouped=compiled.plan.group is not None,
        is_measured=estimator.is_measured,
        seconds=seconds,
        limited_by=limited_by,
        recurring=recurring,
        notes=notes,
        distillation=make_forecast() if make_forecast else None,
    )


def _has_rounds(pipeline: Pipeline, extent: Extent, price: Price) -> bool:
    """Whether distillation would choose which of these rows to pay for."""
    is_whole = extent.row_limit is None and extent.force != "answers"
    return is_whole and forecasting.requests_in(pipeline.deployed, price) >= MIN_POOL_TEXTS


def _prepare_forecast(
    tx: Transaction,
    settings: Settings,
    pipeline: Pipeline,
    estimator: Estimator,
    extent: Extent,
    price: Price,
    has_target: bool,
) -> Callable[[], DistillationForecast]:
    """Read what a forecast needs, and return its training, which must not keep the transaction open."""
    plan, transform = pipeline.deployed, per_row_transform_of(pipeline.deployed)
    triage = transform.triage(settings, pipeline, transform.request_builder(settings), has_target=False)
    examples = forecasting.stored_examples(tx, plan, triage, has_target=has_target, was_asked=estimator.is_measured)
    if is_of_all_rows := not _has_rounds(pipeline, extent, price):
        price = estimator.price("true", "answers")
    return partial(forecasting.forecast, settings, plan, examples, price, is_of_all_rows=is_of_all_rows)


def _covered_rows(pipeline: Pipeline, extent: Extent, has_target: bool) -> str:
    if not pipeline.deployed.recipe.is_keyed_by_source:
        return "true"
    if has_target:
        return backfill_pages.covers(pipeline, extent)
    return "false" if extent.stale_only else backfill_pages.covers(pipeline, structs.replace(extent, row_limit=None))
