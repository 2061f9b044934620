"""Chains of pipelines, in which one pipeline reads another's target."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.errors import PipelineDeleted
from registry.plans.joins import Join, KeyPart
from registry.plans.plan import Plan
from registry.queue.outcomes import Claim
from registry.state import pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[pipelines.sql])


def enrichments(tx: Transaction, source: str, besides: str) -> list[Join]:
    """Return each enrichment of a source, as a join that reads no column yet."""
    plans = [
        pipeline.plan
        for pipeline in pipelines.select(tx, sql("enrichments"), source=source, besides=besides)
        if pipeline.plan and not pipeline.plan.has_rows_per_grain
    ]
    return [Join(plan.target, plan.key, {}, plan.recipe.required_outputs) for plan in plans]


def plan_of(tx: Transaction, target: str) -> Plan | None:
    """Return the deployed plan that writes a table, if there is one."""
    plans = [writer.plan for writer in pipelines.select(tx, sql("writer"), table=target) if writer.plan]
    return next((each for plan in plans for each in (plan, *plan.of_child_tables) if each.target == target), None)


def writers(tx: Transaction) -> dict[str, list[str]]:
    """Map each pipeline that reads a target, or a column that is written back, to the pipelines that write those."""
    graph: dict[str, list[str]] = dict(tx.tuples(sql("writers")))
    for writer in pipelines.select(tx, sql("writing_back")):
        if plan := writer.plan:
            columns = {column.column for column in plan.write_back}
            for reader in pipelines.select(tx, sql("readers"), table=plan.source, besides=writer.id):
                with suppress(PipelineDeleted):
                    if _may_read(tx, reader, plan.source, columns):
                        graph.setdefault(reader.name, []).append(writer.name)
    return graph


def _may_read(tx: Transaction, reader: Pipeline, table: str, columns: set[str]) -> bool:
    """Whether a pipeline reads any of these columns. Runs have no plan, so their declaration is searched for them."""
    if reader.plan:
        return bool(columns & reader.plan.columns_read_from(table))
    declaration = as_json(pipelines.version(tx, reader, reader.generation))
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", declaration, re.IGNORECASE) for name in columns)


def upstream(graph: Mapping[str, Sequence[str]], name: str) -> list[str]:
    """Return the pipelines that feed this pipeline, directly or not, each after those that feed it.

    A pipeline that is part of a loop appears in its own result.
    """
    ordered: dict[str, None] = {}
    seen: set[str] = set()

    def visit(reader: str) -> None:
        for writer in graph.get(reader, ()):
            if writer not in seen:
                seen.add(writer)
                visit(writer)
                ordered[writer] = None

    visit(name)
    return list(ordered)


def still_loading(tx: Transaction, plan: Plan) -> list[str]:
    """Return the pipelines that write what this plan reads, and have not finished their first load."""
    return tx.column(sql("still_loading"), inputs=plan.inputs)


def written_back_from(tx: Transaction, plan: Plan) -> dict[str, bool]:
    """Find the targets whose outputs are written back to columns that the plan reads. See `Plan.written_back_from`."""
    if plan.recipe.is_computed_in_sql:
        return {}
    return {
        writer.target: writer.source == plan.source and _key_names(writer.key) == _key_names(plan.key)
        for writer in (pipeline.plan for pipeline in pipelines.select(tx, sql("writing_back")))
        if writer and plan.columns_read_from(writer.source) & {column.column for column in writer.write_back}
    }


def _key_names(key: Sequence[KeyPart]) -> list[str]:
    return [part.source for part in key]


class _Upstream(Struct):
    """A table that another pipeline writes, and whether that pipeline's grains are the reader's."""

    name: str
    same_grain: bool
    is_written_back: bool = False


def unsettled(tx: Transaction, pipeline: Pipeline, claims: Sequence[Claim]) -> dict[str, bool]:
    """Find the claimed grains whose inputs another pipeline is about to change. They would be paid for twice.

    Each maps to whether that pipeline is making progress.
    """
    plan = pipeline.deployed
    tables = [
        *(_Upstream(join.table, _key_names(join.key) == _key_names(plan.key)) for join in plan.enrichments),
        *(_Upstream(join.table, same_grain=False) for join in plan.lookups if join.is_derived),
        *(_Upstream(*target, is_written_back=True) for target in plan.written_back_from.items()),
    ]
    if not tables:
        return {}
    grains = as_json([claim.grain for claim in claims])
    return dict(tx.tuples(sql("unsettled"), id=pipeline.id, grains=grains, tables=as_json(tables)))
