"""Forecasting, for an estimate, what each tolerance would save. It reads stored answers, and calls no model."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import ceil

import msgspec
from msgspec import Struct, field

from registry.db.database import Transaction
from registry.db.statements import Statements, escape_percent
from registry.learning.distillation.shapes import MIN_POOL_TEXTS, Example, Forecast
from registry.plans import grains
from registry.plans.plan import Plan
from registry.settings.model import Settings
from registry.spend import answers
from registry.subprocesses.child import Program, SubprocessFailed
from registry.subprocesses.pool import SubprocessPool
from registry.transforms.distillation.labels import Labels, text_of
from registry.transforms.distillation.messages import TRAINING_HANDLER, ForecastShares, TrainingOptions
from registry.transforms.estimates import sampling
from registry.transforms.estimates.prices import Price
from registry.transforms.per_row.inputs import input_columns
from registry.transforms.per_row.triage import Triage

sql = Statements(__file__)

TOLERANCES = (0.01, 0.02, 0.05, 0.1)

# Somebody waits for the result, so both the training and the search for its examples are small.
_MOST_EXAMPLES = 2_000
_MOST_SECONDS = 120
_SAMPLED_TARGET_ROWS, _SEARCHED_ROWS, _SEARCHED_GROUPS = 50_000, 10_000, 1_000
_READ_AT_ONCE = 1_000


class Saving(Struct, frozen=True):
    """What is expected at one tolerance. It is no bound."""

    tolerance: float
    # The share of the requests that goes to the model, with the sample and the training.
    sent_share: float
    calls: int
    # Both are None if the model has no price.
    usd: float | None
    usd_saved: float | None


class DistillationForecast(Struct, frozen=True):
    # The declared one.
    tolerance: float
    # Whether `savings` are those of a new load of all rows, because the estimated backfill would choose no rows.
    is_of_all_rows: bool = False
    # The number of answers that it was made from.
    stored_answers: int = 0
    savings: list[Saving] = field(default_factory=list)
    # Why there are no `savings`.
    reason: str | None = None


def requests_in(plan: Plan, price: Price) -> int:
    """Return about how many distinct texts a price pays for."""
    return min(price.rows, price.calls * plan.limits.rows_per_call)


def stored_examples(tx: Transaction, plan: Plan, triage: Triage, *, has_target: bool, was_asked: bool) -> list[Example]:
    """Return random rows with the model's answers. Where the prompt has been edited, an earlier answer stands in.

    `was_asked` says that this prompt has been paid for, so there may be answers that no target row refers to.
    """
    found = _examples(tx, plan, triage, _written_rows(tx, plan)) if has_target else {}
    if len(found) < MIN_POOL_TEXTS and was_asked:
        effort = replace(sampling.THOROUGH, picks=_SEARCHED_ROWS, group_picks=_SEARCHED_GROUPS)
        picks = sampling.take(tx, plan, "true", effort, inputs=input_columns(plan)).picks
        found |= _examples(tx, plan, triage, dict.fromkeys(picks))
    return list(found.values())[:_MOST_EXAMPLES]


def _written_rows(tx: Transaction, plan: Plan) -> dict[str, str | None]:
    """Return the request hashes of random target rows, by grain. Rows without a stored answer are left out."""
    rows = tx.estimate(escape_percent(f"SELECT FROM {plan.target}"))
    statement = sql("written_rows", grain=grains.grain_of_row(plan, "target"), target=plan.target)
    written = tx.tuples(statement, percent=min(100, 100 * _SAMPLED_TARGET_ROWS / max(1, rows)), most=_SEARCHED_ROWS)
    stored = answers.stored(tx, [request_hash for _, request_hash in written])
    return {grain: request_hash for grain, request_hash in written if request_hash in stored}


def _examples(tx: Transaction, plan: Plan, triage: Triage, written: dict[str, str | None]) -> dict[str, Example]:
    """Return the examples among these grains, by text. `written` has the request hash of each target row."""
    labels, wanted = Labels(plan), list(written)
    found: dict[str, Example] = {}
    for start in range(0, len(wanted), _READ_AT_ONCE):
        decided = triage.dry_run(tx, wanted[start : start + _READ_AT_ONCE], "answers")
        requests = {grain: request for grain, request in decided.items() if request}
        hashes = [*(request.hash for request in requests.values()), *filter(None, map(written.get, requests))]
        stored = answers.stored(tx, hashes)
        for grain, request in requests.items():
            if answer := labels.read(stored.get(request.hash) or stored.get(written[grain] or "")):
                text = text_of(request.texts or ())
                found[text] = Example(text, answer)
        if len(found) >= _MOST_EXAMPLES:
            break
    return found


def forecast(
    settings: Settings, plan: Plan, examples: list[Example], price: Price, *, is_of_all_rows: bool
) -> DistillationForecast:
    """Forecast what is left of the undistilled `price` at each tolerance. Call it outside any transaction."""
    assert plan.distill
    declared = plan.distill.tolerance

    def result(savings: list[Saving], reason: str | None = None) -> DistillationForecast:
        return DistillationForecast(declared, is_of_all_rows, len(examples), savings, reason)

    if len(examples) < MIN_POOL_TEXTS:
        return result([], f"too few answers are stored: it needs {MIN_POOL_TEXTS:,}, and found {len(examples):,}")
    task = Labels(plan).task(threads=settings.training_threads)
    work = ForecastShares(task, examples, requests_in(plan, price), sorted({*TOLERANCES, declared}))
    try:
        # The caller's thread may have an event loop of its own.
        with ThreadPoolExecutor(1) as thread:
            shares = thread.submit(asyncio.run, _in_subprocess(settings, work)).result()
    except SubprocessFailed as failure:
        # An exception's text may quote a row.
        return result([], "training failed" if failure.kind == "exception" else f"training failed: {failure}")
    return result([_saving(price, share) for share in shares])


async def _in_subprocess(settings: Settings, work: ForecastShares) -> list[Forecast]:
    options = msgspec.json.encode(TrainingOptions(settings.training_threads, niceness=0))
    pool = SubprocessPool(Program(TRAINING_HANDLER, options, settings.max_training_bytes), size=1)
    try:
        reply = await pool.call(msgspec.msgpack.encode(work), min(_MOST_SECONDS, settings.max_training_seconds))
    finally:
        await pool.close()
    return msgspec.msgpack.decode(reply, type=list[Forecast])


def _saving(price: Price, expected: Forecast) -> Saving:
    share, usd = expected.sent_share, price.usd
    return Saving(
        expected.tolerance,
        share,
        ceil(price.calls * share),
        None if usd is None else usd.expected * share,
        None if usd is None else usd.expected * (1 - share),
    )
