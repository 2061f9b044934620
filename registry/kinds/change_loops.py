"""Refusing a deployment after which a run's writes would start that run again by way of other pipelines.

A job's own writes never start it, since its capture triggers ignore them. Deletes are no part of a loop either, because
they run out of rows.
"""

from collections.abc import Mapping, Sequence

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.errors import Invalid, Problem
from registry.kinds import loops
from registry.queue import chains
from registry.runs import runs
from registry.state import pipelines
from registry.state.pipelines import Pipeline


def refuse(tx: Transaction, name: str) -> None:
    """Raise Invalid if the pipeline is in such a loop, with a job that runs on changes or a run that awaits another."""
    if not (watchers := runs.watching_any_change(tx)):
        return

    def refusal(loop: list[str]) -> Invalid:
        fault = (
            f"these would start each other without end: {' -> '.join(loop)}; have the job watch other tables"
            " (trigger.tables), write only columns that the others do not read, or run on a schedule"
        )
        return Invalid([Problem(("trigger",), fault)])

    causes = _causes(pipelines.every(tx))
    in_loop = {other for other in chains.upstream(causes, name) if name in chains.upstream(causes, other)}
    if in_loop & {*watchers}:
        loops.in_order({member: in_loop & {*causes[member]} for member in sorted(in_loop)}, refusal)


def _causes(every: Sequence[Pipeline]) -> dict[str, list[str]]:
    """Map each pipeline to the others whose work can make it work."""
    writers: dict[str, list[tuple[str, list[str] | None]]] = {}
    causes: dict[str, list[str]] = {pipeline.name: [] for pipeline in every}
    has_runs = {pipeline.name for pipeline in every if pipeline.workflow}
    for pipeline in every:
        for table, columns in _altered_by(pipeline).items():
            writers.setdefault(table, []).append((pipeline.name, columns))
        if workflow := pipeline.workflow:
            causes[pipeline.name] += [workflow.after] if workflow.after in causes else []
            for started in has_runs & {*workflow.starts}:
                causes[started].append(pipeline.name)
    for reader in every:
        watched = [watch.table for watch in reader.workflow.watches] if reader.workflow else []
        for table in reader.plan.inputs if reader.plan else watched:
            causes[reader.name] += [
                writer
                for writer, columns in writers.get(table, ())
                if writer != reader.name and _notices(reader, table, columns)
            ]
    return causes


def _altered_by(pipeline: Pipeline) -> Mapping[str, list[str] | None]:
    """Return the tables in which the pipeline inserts or updates rows, as in `Workflow.alters`."""
    if workflow := pipeline.workflow:
        return workflow.alters | {TableName.parse(table).sql: None for table in workflow.writes}
    if plan := pipeline.plan:
        written_back = {plan.source: [column.column for column in plan.write_back]} if plan.write_back else {}
        return {**written_back, **dict.fromkeys(plan.written_tables)}
    return {}


def _notices(reader: Pipeline, table: str, columns: list[str] | None) -> bool:
    return columns is None or reader.plan is None or bool(reader.plan.columns_read_from(table) & {*columns})
