"""Refusing a deployment that would make pipelines feed or start each other without end."""

from registry.db.database import Transaction
from registry.errors import Invalid, Problem
from registry.kinds import loops
from registry.queue import chains
from registry.runs import runs
from registry.state import pipelines


def refuse_feeding_loop(tx: Transaction, name: str) -> None:
    """Raise Invalid if a pipeline reads what it writes by way of other pipelines. It may read its own tables."""

    def refusal(loop: list[str]) -> Invalid:
        return Invalid([Problem(("source",), loops.feeding_message(reversed(loop[1:])))])

    writers = {reader: [writer for writer in names if writer != reader] for reader, names in chains.writers(tx).items()}
    # A loop among other pipelines is no reason to refuse this one.
    if name in (upstream := chains.upstream(writers, name)):
        loops.in_order({reader: writers.get(reader, []) for reader in [name, *upstream]}, refusal)


def refuse_endless_runs(tx: Transaction) -> None:
    """Raise Invalid if runs would start each other in a loop, or jobs would nest too deeply."""

    def refusal(loop: list[str]) -> Invalid:
        return Invalid([Problem((), f"these would run each other in a loop: {' -> '.join(reversed(loop))}")])

    workflows = {pipeline.name: pipeline.workflow for pipeline in pipelines.every(tx) if pipeline.workflow}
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
