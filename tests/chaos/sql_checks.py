"""What PostgreSQL computes is exact, and no rebuild or comparison is what made it so."""

from registry.operations.verify import verify
from tests.chaos.sql_pipelines import COMPARED, POLLED, USES_DELTAS
from tests.chaos.verdicts import Verdict, listed
from tests.harness import until

# No row of the source falls into this group, so only a rebuild looks at it.
_DECOY = "'-1'"


def plant_decoys(pipes):
    """A refresh may choose to rebuild, and leaves no record of it. But it would remove a group that has no rows."""
    for name in USES_DELTAS:
        pipe = pipes[name]
        # `wait` would also wait for the chain's input, whose first load is meant to last through the faults.
        until(lambda pipe=pipe: pipe.status.backfill is None and pipe.sql("SELECT 1 FROM {target} LIMIT 1"), 60)
        copied = ", ".join(["n", *pipe.recipe.system_columns])
        pipe.sql(f"INSERT INTO {{target}} (bucket, {copied}) SELECT {_DECOY}, {copied} FROM {{target}} LIMIT 1")


def never_rebuilt(pipes):
    """Takes the decoys out again."""
    ways, problems = [], []
    for name, uses_deltas in USES_DELTAS.items():
        if not pipes[name].sql(f"DELETE FROM {{target}} WHERE bucket = {_DECOY} RETURNING 1"):
            problems.append(f"{name} was rebuilt, which would have mended a lost change")
        has_deltas = pipes[name].recipe.from_state is not None
        ways.append(f"{name} {'by deltas' if has_deltas else 'by recomputing'}")
        if has_deltas != uses_deltas:
            problems.append(f"{name} is not refreshed in the way that it is here to test")
    return Verdict("no rollup that triggers feed was rebuilt", ", ".join(ways), problems)


def comparisons(pipes):
    """To be judged before one is asked for."""
    statement = (
        "SELECT count(*) FROM rowmill.backfills b JOIN rowmill.pipelines p ON p.id = b.pipeline_id"
        " WHERE p.name = %s AND b.kind = 'reconcile'"
    )
    reconciliations = {name: pipes[name].value(statement, name) for name in (POLLED, COMPARED)}
    problems = []
    if reconciliations[POLLED]:
        problems.append(f"{POLLED} was reconciled, which would have mended what a poll missed")
    if not reconciliations[COMPARED]:
        problems.append(f"{COMPARED} was never compared")
    return Verdict("only the cursor that asks for comparisons had them", listed(reconciliations), problems)


def exact(claim, pipes):
    rows, problems = {}, []
    for name, pipe in pipes.items():
        rows[name] = pipe.value("SELECT count(*) FROM {target}")
        problems += [f"{name} lacks {row}" for row in pipe.missing()]
        problems += [f"{name} should not have {row}" for row in pipe.extra()]
    return Verdict(claim, listed(rows), problems)


def verified(pipes):
    problems = [
        f"{name} {found.key} is {found.kind}"
        for name, pipe in pipes.items()
        for found in verify(pipe.db, "chaos", name).examples
    ]
    return Verdict("verify finds no difference", f"{len(pipes)} targets", problems)


def never_blamed(pipes):
    """Every statement here is sound, so a fault of the fleet's or the servers' must not count as its failure."""
    statuses = {name: pipe.status for name, pipe in pipes.items()}
    problems = [f"{name}: {found.schedule.last_error}" for name, found in statuses.items() if found.schedule.last_error]
    writes = sum(found.progress.rows_written for found in statuses.values())
    return Verdict("no SQL statement was blamed for a fault", f"{writes:,} writes", problems)
