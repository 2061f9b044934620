"""Finding the pipelines that a deleted row has reached, directly or down a chain."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from registry.db.catalog import Catalog
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements, as_json, escape_percent
from registry.erasure.former_plans import Follower
from registry.plans import grains
from registry.plans.plan import Plan
from registry.state import pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__)

# The text of each column of a deleted row's key.
RowKey = Mapping[str, str | None]


@dataclass
class Reached:
    """A pipeline that follows a table, and what is known of the deleted row's part in it."""

    follower: Follower
    # The deleted row's key in the pipeline's source. None if the row is not one row of that source.
    key: RowKey | None
    # The grain of that key, unless the pipeline is a rollup without a cursor. With groups, it names the member.
    row_grain: str | None
    # Other results than the row's own may hold its data: those of groups, of rows that look it up, and so on.
    is_mixed_in: bool
    # The results that are gone or may be wrong. `targets.erase` fills this in for the erasers after it.
    grains: list[str] = field(default_factory=list)

    @property
    def pipeline(self) -> Pipeline:
        return self.follower.pipeline

    @property
    def plan(self) -> Plan:
        return self.follower.plan

    @property
    def own_grain(self) -> str | None:
        """The grain of the target row that was the deleted row's alone."""
        return self.row_grain if self.plan.recipe.is_keyed_by_source and not self.plan.group else None


class Reach(NamedTuple):
    """Where a deleted row has gone."""

    # Upstream first.
    followers: list[Reached]
    # The SQL pipelines and jobs.
    in_runs: list[Pipeline]
    # The tables that a run has built from the row's table, and that no pipeline writes any more.
    abandoned_tables: list[str]
    # The targets that no known plan has written. They may have come from any table.
    unknown_targets: list[str]


def key_columns(plan: Plan) -> list[str]:
    """Return the columns by which a plan tells its source's rows apart. A rollup may have none."""
    return [part.source for part in plan.by_row.key] or [column.name for column in plan.row_identity]


def tables_written(pipeline: Pipeline) -> list[str]:
    return pipeline.deployed.written_tables if pipeline.plan else _quoted(pipeline, "writes")


def tables_read(pipeline: Pipeline) -> list[str]:
    return pipeline.deployed.inputs if pipeline.plan else _quoted(pipeline, "reads")


def _quoted(pipeline: Pipeline, side: str) -> list[str]:
    names = []
    for name in getattr(pipeline.workflow, side, ()):
        try:
            names.append(TableName.parse(name).sql)
        except ValueError:
            # It is a table of another database, or a file.
            names.append(name)
    return names


def find(tx: Transaction, followers: Sequence[Follower], table: str, key: RowKey) -> Reach:
    """Follow the row with this key from a table, which is given by its quoted name."""
    workflows = [each for each in pipelines.every(tx) if each.workflow]
    rewritten = [name for each in workflows for name in tables_written(each)]
    left_by_runs = {name: read for name, read in built_in_runs(tx).items() if name not in rewritten}
    # The tables that may hold the row's data. Those with a key held it only in the rows with that key.
    holding: dict[str, RowKey | None] = dict.fromkeys(_views_over(tx, table)) | {table: key}
    ordered = _upstream_first([*(each.pipeline for each in followers), *workflows])
    reached: dict[int, Reached] = {}
    in_runs: dict[int, Pipeline] = {}
    known_before = None
    # A second round finds those that read a view of a target, or that are part of a loop through a job.
    while known_before != holding:
        known_before = dict(holding)
        _add(
            tx, holding, {name: None for name, read in left_by_runs.items() if name != table and holding.keys() & read}
        )
        for position in ordered:
            if position < len(followers):
                if holding.keys() & set(followers[position].plan.inputs):
                    reached[position] = _reach(tx, followers[position], holding)
                    _add(tx, holding, _written_keys(reached[position]))
            elif holding.keys() & set(tables_read(workflow := workflows[position - len(followers)])):
                in_runs[position] = workflow
                _add(tx, holding, dict.fromkeys(name for name in tables_written(workflow) if name != table))
    known = [name for each in followers for name in each.plan.written_tables]
    return Reach(
        [reached[position] for position in ordered if position in reached],
        list(in_runs.values()),
        [name for name in left_by_runs if name in holding and name != table],
        tx.column(sql("unknown_targets"), known=known),
    )


def built_in_runs(tx: Transaction) -> dict[str, list[str]]:
    """Map each existing table that a SQL pipeline or a job has written to the tables that it was built from."""
    catalog = Catalog(tx)

    def qualified(names: Iterable[str]) -> list[str]:
        return [facts.table.sql for name in names if (facts := catalog.facts(TableName.parse(name)))]

    return {table: qualified(read) for name, read in tx.tuples(sql("lineage")) for table in qualified([name])}


def _add(tx: Transaction, holding: dict[str, RowKey | None], written: Mapping[str, RowKey | None]) -> None:
    for table, key in written.items():
        if table not in holding:
            holding |= dict.fromkeys(_views_over(tx, table))
        holding[table] = key if holding.get(table, key) == key else None


def _views_over(tx: Transaction, table: str) -> list[str]:
    return [TableName(*name).sql for name in tx.tuples(sql("views_over"), table=table)]


def _upstream_first(all_pipelines: Sequence[Pipeline]) -> list[int]:
    """Return the positions of the pipelines, each after those that write what it reads."""
    writers = {table: position for position, each in enumerate(all_pipelines) for table in tables_written(each)}
    graph = {
        position: {writers[table] for table in tables_read(each) if table in writers} - {position}
        for position, each in enumerate(all_pipelines)
    }
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError:
        return list(graph)


def _reach(tx: Transaction, follower: Follower, holding: Mapping[str, RowKey | None]) -> Reached:
    plan, key = follower.plan, holding.get(follower.plan.source)
    columns = key_columns(plan)
    if key is not None and not (columns and set(columns) <= key.keys()):
        key = None
    row_grain = None
    if key is not None and plan.by_row.key:
        grain = escape_percent(grains.grain_of_image(plan.by_row, "image"))
        row_grain = tx.value(f"SELECT {grain} FROM (SELECT %(key)s::jsonb AS image) k", key=as_json(key))
    is_joined_in = any(join.table in holding and (join.is_lookup or holding[join.table] is None) for join in plan.joins)
    is_one_row = row_grain is not None and plan.recipe.is_keyed_by_source and not plan.group
    return Reached(follower, key, row_grain, is_joined_in or not is_one_row)


def _written_keys(reached: Reached) -> dict[str, RowKey | None]:
    plan, key = reached.plan, reached.key
    if not reached.follower.has_written:
        return {}
    if reached.is_mixed_in or key is None:
        return dict.fromkeys(plan.written_tables)
    keys = {plan.target: plan.key} | {child.table: child.key for child in plan.child_tables}
    return {table: {part.target: key[part.source] for part in parts} for table, parts in keys.items()}


def mixes_rows(plan: Plan, plans_by_table: Mapping[str, Plan], run_outputs: set[str]) -> bool:
    """Return whether a result can hold data of other rows than its own, here or upstream."""
    if plan.group or plan.lookups or not plan.recipe.is_keyed_by_source or run_outputs & set(plan.inputs):
        return True
    others = {table: each for table, each in plans_by_table.items() if each is not plan}
    return any(mixes_rows(others[table], others, run_outputs) for table in plan.inputs if table in others)
