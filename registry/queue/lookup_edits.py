"""The table `lookup_edits`: the keys of changed looked-up rows that too many rows refer to for a scan to mark them.

A scan sets such keys aside, and a backfill of the kind `lookup_edit` marks the rows that refer to them. The backfill
works in passes. A key that is set aside during a pass waits for the next, so a row that is edited often has one entry.
"""

from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, escape_percent, quoted
from registry.plans import images
from registry.plans.plan import Plan

sql = Statements(__file__)

# One transaction that touches more paid rows than this goes at the pace and the budget share of a backfill.
MOST_LIVE_ROWS = 1000
# The most referring rows that one statement marks or writes.
MOST_AT_ONCE = 50_000
_KEYS_PER_PASS = 20_000


def _vias(plan: Plan) -> range:
    return range(len(plan.enrichments) + 1, len(plan.joins) + 1)


def scan_pieces(pipeline_id: int, plan: Plan) -> dict[str, str]:
    """Return the pieces `set_aside` and `changes` of a statement that consumes a page of the log.

    `changes` presents the page as changes of source rows, without the large edits that `set_aside` stores.
    """
    if not plan.lookups:
        return {"set_aside": "", "changes": images.changes_of_the_source(plan)}
    image = images.image(images.watched_in_source(plan))
    columns = f"k._edit AS edit, k._change_id AS id, {image} AS image, k._change_at AS logged_at"
    keys = {via: images.changed_keys(plan, via, "taken", beside="min(edit) AS _edit") for via in _vias(plan)}
    set_aside = sql.script(
        "set_aside",
        id=str(pipeline_id),
        referring=" UNION ALL ".join(
            f"SELECT {columns} FROM {images.referring_rows(plan, via, query)}" for via, query in keys.items()
        ),
        first_via=str(_vias(plan).start),
        most_live=str(MOST_LIVE_ROWS if plan.recipe.costs_money else MOST_AT_ONCE),
        most_at_once=str(MOST_AT_ONCE),
    )
    others = images.changes_of_the_source(plan, with_lookups=False)
    return {"set_aside": set_aside, "changes": f"{others} UNION ALL {sql.script('small_edits')}"}


def any_left(tx: Transaction, pipeline_id: int) -> bool:
    return bool(tx.value(sql("any_left"), id=pipeline_id))


def begin_pass(tx: Transaction, pipeline_id: int) -> None:
    """Choose the keys of the next pass."""
    tx.run(sql("begin_pass"), id=pipeline_id, keys=_KEYS_PER_PASS)


def end_pass(tx: Transaction, pipeline_id: int) -> bool:
    """Forget the keys of the pass that has ended. Returns whether another pass must follow."""
    tx.run(sql("end_pass"), id=pipeline_id)
    return any_left(tx, pipeline_id)


def _keys_of_pass(pipeline_id: int, plan: Plan) -> dict[int, str]:
    edits = sql.script("current_pass", id=str(pipeline_id))
    return {via: images.changed_keys(plan, via, edits) for via in _vias(plan)}


def referring_rows(pipeline_id: int, plan: Plan) -> str:
    """SQL for the rows that refer to a key of the current pass. A row appears once for each lookup by which it does."""
    queries = [
        f"SELECT {comma_separated(f's.{quoted(name)}' for name in _columns(plan))}"
        f" FROM {images.referring_rows(plan, via, keys)}"
        for via, keys in _keys_of_pass(pipeline_id, plan).items()
    ]
    return f"({' UNION ALL '.join(queries)})"


def _columns(plan: Plan) -> list[str]:
    """The columns that a backfill's page reads."""
    return list(dict.fromkeys([*plan.watched_columns, *(column.name for column in plan.reads)]))


def are_few(tx: Transaction, pipeline_id: int, plan: Plan) -> bool:
    """Whether one statement can mark all the rows of the current pass."""
    rows = f"SELECT FROM {referring_rows(pipeline_id, plan)} s OFFSET {MOST_AT_ONCE - 1}"
    return not tx.value(escape_percent(f"SELECT EXISTS ({rows})"))


def refers(pipeline_id: int, plan: Plan) -> str:
    """The condition that the source row `s` refers to a key of the current pass.

    It is for a pass that goes through the whole source. PostgreSQL hashes the keys once for each page.
    """
    conditions = []
    for via, keys in _keys_of_pass(pipeline_id, plan).items():
        pairs = [
            part.operands(f"s.{quoted(part.source)}", f"k.{quoted(part.target)}") for part in plan.joins[via - 1].key
        ]
        referring, changed = (comma_separated(side) for side in zip(*pairs or [("true", "true")], strict=True))
        conditions.append(f"(({referring}) IN (SELECT {changed} FROM ({keys}) k)) IS TRUE")
    return f"({' OR '.join(conditions) or 'false'})"


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Delete all of a pipeline's keys."""
    tx.run(sql("purge"), id=pipeline_id)
