"""Chains of pipelines, in which one pipeline reads another's target."""

from collections.abc import Mapping, Sequence

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans.plan import KeyPart, Plan
from registry.queue.outcomes import Claim
from registry.state import pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[pipelines.sql])


def enrichments(tx: Transaction, source: str, besides: str) -> list[tuple[str, list[KeyPart], list[str]]]:
    """Return each enrichment of a source as its target, its key, and the columns that its model never leaves NULL."""
    plans = [
        pipeline.plan
        for pipeline in pipelines.select(tx, sql("enrichments"), source=source, besides=besides)
        if pipeline.plan
    ]
    return [(plan.target, plan.key, plan.recipe.required_outputs) for plan in plans]


def plans_of(tx: Transaction, targets: list[str]) -> dict[str, Plan]:
    """Return the deployed plan for each of these tables that is a target."""
    writing = pipelines.select(tx, "SELECT * FROM rowmill.pipelines WHERE target = ANY(%(targets)s)", targets=targets)
    return {writer.plan.target: writer.plan for writer in writing if writer.plan}


def writers(tx: Transaction) -> dict[str, list[str]]:
    """Map each pipeline that reads a target to the pipelines that it reads from."""
    return dict(tx.tuples(sql("writers")))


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


def unsettled(tx: Transaction, pipeline: Pipeline, claims: Sequence[Claim]) -> set[str]:
    """Return the claimed grains whose enrichments are about to change. A call made now would be paid for twice."""
    plan = pipeline.deployed
    tables = {
        join.table: [part.source for part in join.key] == [part.source for part in plan.key] for join in plan.joins
    }
    grains = as_json([claim.grain for claim in claims])
    return set(tx.column(sql("unsettled"), id=pipeline.id, grains=grains, tables=as_json(tables))) if tables else set()
