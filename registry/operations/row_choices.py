"""Choosing the rows that `try` and `preview` take: by key, by a condition, at random, or else the newest."""

from typing import Annotated

from msgspec import Struct, structs

from registry.db.database import Transaction
from registry.db.statements import escape_percent, literal
from registry.errors import BadUsage, RowmillError
from registry.kinds.follow.compiler import Compiled
from registry.operations.keys import grain_of_key
from registry.planning.expressions import compile_condition
from registry.plans import grains
from registry.plans.plan import Plan
from registry.queue.backfill_pages import newest_first
from registry.state.pipelines import Pipeline
from registry.values import Limits

Seed = Annotated[int, Limits(ge=0, le=2**31 - 1)]

# To find groups, this many of the newest source rows are searched for each group that is wanted.
_MEMBERS_SEARCHED = 500


class RowChoice(Struct, frozen=True):
    """A group is chosen if any of its rows meets `where`."""

    keys: list[str] | None = None
    # A SQL condition, written like a declaration's filter.
    where: str | None = None
    random: bool = False
    # The same seed gives the same random rows.
    seed: Seed = 0

    def __post_init__(self) -> None:
        if self.keys and (self.where or self.random):
            raise BadUsage("--key names the rows itself, so it takes no --where and no --random")

    @property
    def is_given(self) -> bool:
        return bool(self.keys or self.where or self.random)


NEWEST = RowChoice()


def narrowed(compiled: Compiled, where: str | None) -> Plan:
    """Return the plan with a further condition on its rows. The transaction must not be read-only yet."""
    if not where:
        return compiled.plan
    try:
        condition = compile_condition(where, compiled.scope).sql
    except ValueError as error:
        raise RowmillError(f"where: {error}") from None
    return structs.replace(_also(compiled.plan, condition), joins=compiled.scope.joins)


def limited_to(plan: Plan, chosen: list[str]) -> Plan:
    """Return the plan with only the rows of these few grains."""
    return _also(plan, " OR ".join(f"({grains.has_grain(plan, 'source', literal(g))})" for g in chosen) or "false")


def _also(plan: Plan, condition: str) -> Plan:
    return structs.replace(plan, filter=f"({plan.filter or 'true'} AND ({condition}))")


def chosen_grains(tx: Transaction, pipeline: Pipeline, plan: Plan, choice: RowChoice, rows: int) -> list[str]:
    """Return up to `rows` grains of a plan that is `narrowed` already. Raises RowmillError for a key without a row."""
    grain, eligible = grains.grain_of_row(plan, "source"), f"{plan.rows} s WHERE {grains.eligible(plan)}"
    if choice.keys:
        if len(choice.keys) > rows:
            raise BadUsage(f"at most {rows:,} keys may be given")
        planned = structs.replace(pipeline, plan=plan)
        return list(dict.fromkeys(_grain_with_a_row(tx, planned, key) for key in choice.keys))
    if choice.random:
        candidates = f"SELECT {'DISTINCT' if plan.group else ''} {grain} AS grain FROM {eligible}"
        statement = f"SELECT grain FROM ({candidates}) c ORDER BY hashtextextended(grain, {choice.seed}) LIMIT {rows}"
    else:
        searched = rows * _MEMBERS_SEARCHED if plan.group else rows
        statement = f"SELECT {grain} FROM {eligible} ORDER BY {newest_first(plan)} LIMIT {searched}"
    return list(dict.fromkeys(tx.column(escape_percent(statement))))[:rows]


def _grain_with_a_row(tx: Transaction, pipeline: Pipeline, key: str) -> str:
    grain = grain_of_key(tx, pipeline, key)
    plan = limited_to(pipeline.deployed, [grain])
    if not tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {plan.rows} s WHERE {grains.eligible(plan)})")):
        raise RowmillError(f"{pipeline.name} has no row with the key {key!r}, or its filter or sample leaves it out")
    return grain
