"""Finding the rows of the answers that have no origin, as those of the first release have none.

Each version that has been deployed builds its requests for the rows that exist. An answer that is among them gets that
row's origin, so a rollback stays free. The others get an empty origin, and so count as answers of deleted rows.

This reads users' SQL, so a worker does it once for each pipeline, or `erase` if it comes first.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import structs

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database
from registry.db.statements import Statements, as_json
from registry.declarations.follow import Declaration
from registry.errors import Invalid, PipelineDeleted, RowmillError
from registry.kinds.follow.compiler import compile_plan
from registry.plans import grains
from registry.plans.plan import Plan
from registry.spend import answers, origins
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.registered import per_row_transform_of

sql = Statements(__file__, uses=[answers.sql])

_PAGE_ROWS = 2000


def relink(db: Database, pipeline: Pipeline, must_stop: Callable[[], bool] = lambda: False) -> bool:
    """Give an origin to each of a pipeline's answers. Returns False if it was stopped first."""
    plan = pipeline.deployed
    link = sql(
        "link",
        target=plan.target,
        in_target=grains.has_grain(plan, "target", "c.grain"),
        row_hash=origins.row_hash("c.grain"),
        inputs_hash=origins.inputs_hash("encode(t._input_hash, 'hex')"),
    )
    for version in _deployed_plans(db, pipeline):
        for grains_by_hash in _requests(db, pipeline, version):
            if must_stop():
                return False
            with db.transaction() as tx:
                tx.run(link, name=pipeline.name, grains=as_json(grains_by_hash))
    with db.transaction(bulk=True, lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        answers.note_without_row(tx, pipeline.name)
    return True


def _deployed_plans(db: Database, pipeline: Pipeline) -> list[Plan]:
    """Return a plan for each distinct recipe of the same rows. A version that no longer compiles cannot come back."""
    current = pipeline.deployed
    found = [current]
    with db.transaction() as tx:
        for generation in tx.column(sql("earlier_generations"), id=pipeline.id, generation=pipeline.generation):
            with suppress(Invalid, PipelineDeleted), tx.savepoint():
                plan = compile_plan(tx, Declaration.parse(pipelines.version(tx, pipeline, generation))).plan
                has_same_rows = (plan.source, plan.key) == (current.source, current.key)
                stores_answers = plan.recipe.costs_money and plan.per_row.stores_answers
                if has_same_rows and stores_answers and all(plan.recipe != each.recipe for each in found):
                    found.append(plan)
    return found


def _requests(db: Database, pipeline: Pipeline, plan: Plan) -> Iterator[dict[str, str]]:
    """Yield the requests that a plan makes for the source's rows, a page at a time, as grains by hash."""
    transform = per_row_transform_of(plan)
    try:
        requests = transform.request_builder(db.settings)
    except RowmillError:
        # Its provider is no longer in the settings.
        return
    triage = transform.triage(db.settings, structs.replace(pipeline, plan=plan), requests, has_target=False)
    with db.transaction(bulk=True) as tx, tx.connection.cursor("grains") as cursor:
        tx.allow_pauses()
        cursor.execute(sql.script("grains", source=plan.source, grain=grains.grain_of_row(plan, "source")))
        while waiting := [grain for (grain,) in cursor.fetchmany(_PAGE_ROWS)]:
            # A dry run leaves out the grains that do not fit in memory.
            while decided := triage.dry_run(tx, waiting, "answers"):
                yield {request.hash: grain for grain, request in decided.items() if request}
                waiting = [grain for grain in waiting if grain not in decided]
