"""Reports on the whole fleet: its processes, its providers, and how tables feed each other."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from registry.db.database import Database
from registry.db.names import TableName
from registry.operations.runtime_status import fleet_trouble
from registry.providers.pricing import dollars
from registry.settings import built_in_providers
from registry.spend import budgets
from registry.state import pipelines, processes
from registry.state.pipelines import Pipeline
from registry.state.processes import Process

_PAUSED_BY_A_PROVIDER = """
SELECT * FROM rowmill.pipelines WHERE enabled AND pause_cause IN ('outage', 'setup') ORDER BY name
"""


class ProviderUse(Struct, frozen=True):
    name: str
    api: str
    rpm: int | None
    tpm: int | None
    max_concurrency: int
    priced_models: list[str]
    calls_today: int
    usd_today: float
    usd_this_month: float
    monthly_usd: float | None
    # Why its calls fail, and the pipelines whose breakers are open for that.
    trouble: str | None
    paused_pipelines: list[str]


class Fleet(Struct, frozen=True):
    environment: str
    # Why the fleet can do no work. None if it can.
    trouble: str | None
    processes: list[Process]
    providers: list[ProviderUse]


class Flow(Struct, frozen=True):
    """The tables that one pipeline reads and writes."""

    pipeline: str
    reads: list[str]
    writes: list[str]
    # The pipelines whose runs it starts.
    starts: list[str]
    # The columns of its source, the first table that it reads, to which it copies outputs.
    writes_back: list[str] = []


def overview(db: Database) -> Fleet:
    """List the workers and beats, and each provider's limits and use."""
    with db.transaction() as tx:
        fleet_processes, usage = processes.processes(tx), budgets.usage(tx)
        paused = pipelines.select(tx, _PAUSED_BY_A_PROVIDER)

    def used(name: str) -> ProviderUse:
        provider = db.settings.providers[name]
        spent = [entry for entry in usage if entry.provider == name and not entry.reserved]
        ceiling: Decimal | None = provider.budget.monthly_usd
        waiting = [pipeline for pipeline in paused if _provider_of(pipeline) == name]
        return ProviderUse(
            name,
            provider.api,
            provider.rpm,
            provider.tpm,
            provider.max_concurrency,
            list(provider.prices),
            sum(entry.calls for entry in spent if entry.today),
            dollars(sum(entry.nanodollars for entry in spent if entry.today)),
            dollars(sum(entry.nanodollars for entry in spent)),
            None if ceiling is None else float(ceiling),
            waiting[0].pause_reason if waiting else None,
            [pipeline.name for pipeline in waiting],
        )

    # The many built-in services that nobody has called would only hide the others.
    called = {entry.provider for entry in usage} | set(map(_provider_of, paused))
    shown = [
        name
        for name, provider in db.settings.providers.items()
        if name in called or provider.as_written() != built_in_providers.COMPATIBLE.get(name)
    ]
    return Fleet(db.settings.environment, fleet_trouble(fleet_processes), fleet_processes, list(map(used, shown)))


def _provider_of(pipeline: Pipeline) -> str | None:
    plan = pipeline.plan
    return plan.per_row.provider if plan and plan.recipe.costs_money else None


def dependents(flows: Sequence[Flow], name: str) -> list[str]:
    """Say in words which of the other pipelines in `flows` depend on this one, and how."""
    own = next((flow for flow in flows if flow.pipeline == name), Flow(name, [], [], []))
    found = []
    for other in (flow for flow in flows if flow.pipeline != name):
        if tables := [table for table in other.reads if table in own.writes]:
            found.append(f"{other.pipeline} reads {', '.join(tables)}")
        if other.pipeline in own.starts:
            found.append(f"{other.pipeline} is started by {name}")
        if name in other.starts:
            found.append(f"{other.pipeline} starts {name}")
    return found


def lineage(db: Database) -> list[Flow]:
    """List the tables that each deployed pipeline reads and writes."""
    with db.transaction() as tx:
        stored = pipelines.every(tx)

    def names(tables: list[str]) -> list[str]:
        return [str(TableName.parse(table)) for table in tables]

    followers: dict[str, list[str]] = {}
    for pipeline in stored:
        if pipeline.workflow and (followed := pipeline.workflow.after or pipeline.workflow.awaits):
            followers.setdefault(followed, []).append(pipeline.name)
    flows = [
        Flow(
            pipeline.name,
            names(pipeline.plan.inputs),
            names(pipeline.plan.written_tables),
            followers.get(pipeline.name, []),
            [column.column for column in pipeline.plan.write_back],
        )
        for pipeline in stored
        if pipeline.plan
    ]
    for name, workflow in ((pipeline.name, pipeline.workflow) for pipeline in stored if pipeline.workflow):
        flows.append(Flow(name, workflow.reads, workflow.writes, workflow.starts + followers.get(name, [])))
    return sorted(flows, key=lambda flow: flow.pipeline)
