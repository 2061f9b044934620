"""Refusing a deployment that would make pipelines feed or start each other without end."""

from collections.abc import Mapping, Sequence

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.errors import Invalid, Problem
from registry.kinds import loops
from registry.plans.workflow import Workflow
from registry.queue import chains
from registry.runs import runs
from registry.state import pipelines
from registry.tables import outputs


def refuse_feeding_loop(tx: Transaction, name: str, inputs: Sequence[str] | None = None) -> None:
    """Raise Invalid if a pipeline reads what it writes by way of other pipelines. It may read its own tables.

    `inputs` are the tables that a draft would follow, in place of those of the deployed version.
    """

    def refusal(loop: list[str]) -> Invalid:
        return Invalid([Problem(("source",), loops.feeding_message(reversed(loop[1:])))])

    graph = chains.writers(tx)
    if inputs is not None:
        graph[name] = [owner for table in inputs if (owner := outputs.owner_of(tx, TableName.parse(table)))]
    writers = {reader: [writer for writer in names if writer != reader] for reader, names in graph.items()}
    # A loop among other pipelines is no reason to refuse this one.
    if name in (upstream := chains.upstream(writers, name)):
        loops.in_order({reader: writers.get(reader, []) for reader in [name, *upstream]}, refusal)


def refuse_endless_runs(tx: Transaction, drafts: Mapping[str, Workflow] | None = None) -> None:
    """Raise Invalid if runs would start each other in a loop, or jobs would nest too deeply.

    `drafts` take the place of the deployed workflows of the same names.
    """

    def refusal(loop: list[str]) -> Invalid:
        return Invalid([Problem((), f"these would run each other in a loop: {' -> '.join(reversed(loop))}")])

    workflows = {pipeline.name: pipeline.workflow for pipeline in pipelines.every(tx) if pipeline.workflow}
    workflows.update(drafts or {})
    starts = {
        name: [*workflow.starts, *(follower for follower in workflows if workflows[follower].after == name)]
        for name, workflow in workflows.items()
    }
    levels: dict[str, int] = {}
    for name in loops.in_order(starts, refusal):
        # Only SQL pipelines coalesce their runs. They start nothing, and do not count as a level.
        if name not in workflows or workflows[name].overlap == "coalesce":
            continue
        levels[name] = 1 + max((levels.get(started, 0) for started in workflows[name].starts), default=0)
        if levels[name] > runs.MAX_DEPTH:
            fault = f"jobs may nest {runs.MAX_DEPTH} levels deep, and {name} would have {levels[name]}"
            raise Invalid([Problem(("steps",), fault)])
