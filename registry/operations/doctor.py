"""Checking the set-up, and naming the fix for whatever is wrong."""

from collections.abc import Iterator

from msgspec import Struct

from registry.broker import celery_config
from registry.capture.triggers import Capture
from registry.db import schema
from registry.db.database import Database, Transaction
from registry.declarations.follow import Declaration
from registry.deployment import stalls, unreadable
from registry.errors import Invalid, RowmillError
from registry.kinds.follow.deploying import compile_checked, missing_key, require_price
from registry.operations.replication import Level, examine_publications
from registry.operations.runtime_status import fleet_trouble, runtime_status
from registry.runs import runs
from registry.settings.model import Settings
from registry.state import access, copies, pipelines, processes
from registry.state.installation import require_current
from registry.state.pipelines import Pipeline

# Vacuum cannot remove the dead rows of the queue tables while an older snapshot is open.
_OLD_SNAPSHOT = """
SELECT pid, extract(epoch FROM now() - xact_start)::integer FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend'
  AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL) AND xact_start < now() - interval '5 minutes'
ORDER BY xact_start LIMIT 1
"""


class Finding(Struct, frozen=True):
    subject: str
    level: Level
    message: str


def examine(db: Database) -> list[Finding]:
    """Check the servers, the fleet and every pipeline, and name the fix for each problem."""
    findings, settings = [], db.settings
    try:
        celery_config.require_usable(db)
        findings.append(Finding("redis", "ok", "answers"))
    except RowmillError as error:
        findings.append(Finding("redis", "error", str(error)))
    try:
        with db.transaction() as tx:
            findings += [Finding(*finding) for finding in examine_publications(tx, settings)]
        require_current(db)
        with db.transaction() as tx:
            processes.require_writable(tx)
            findings += _examine_database(tx, settings)
    except RowmillError as error:
        findings.append(Finding("postgresql", "error", str(error)))
    return findings


def _examine_database(tx: Transaction, settings: Settings) -> Iterator[Finding]:
    version = tx.value("SHOW server_version").split()[0]
    yield Finding("postgresql", "ok", f"version {version}, schema {schema.SCHEMA_VERSION}")
    if copies.is_new(tx) and (obstacle := copies.find_obstacle(tx)):
        yield Finding("postgresql", "warning", obstacle)
    for pid, seconds in tx.tuples(_OLD_SNAPSHOT):
        yield Finding(
            "postgresql", "warning", f"process {pid} has been in a transaction for {seconds} s, which slows the queue"
        )

    fleet_processes, stalled = processes.processes(tx), stalls.current(tx)
    roles = [process.role for process in fleet_processes if process.alive]
    trouble = fleet_trouble(fleet_processes)
    count = f"workers: {roles.count('worker')}, beats: {roles.count('beat')}"
    yield Finding("fleet", "warning" if trouble else "ok", trouble or count)

    for pipeline in (pipeline for pipeline in pipelines.every(tx) if pipeline.generation):
        state, reason = runtime_status(pipeline, settings, fleet_processes, tx.now(), stalled.get(pipeline.id))
        subject = f"pipeline {pipeline.name}"
        if pipeline.copy_hold:
            yield Finding(subject, "warning", f"held: {pipeline.copy_hold}")
            continue
        if fault := unreadable.reason(tx, pipeline):
            yield Finding(subject, "error", fault)
            continue
        findings = [
            Finding(subject, level, message)
            for level, message in (_workflow if pipeline.workflow else _pipeline)(tx, settings, pipeline)
        ]
        if state == "stalled":
            findings.append(Finding(subject, "error", f"stalled: {reason}"))
        if not findings and state in ("paused", "held", "over_budget"):
            findings.append(Finding(subject, "warning", f"{state.replace('_', ' ')}: {reason}"))
        yield from findings or [Finding(subject, "ok", "fits its tables")]


def _workflow(tx: Transaction, settings: Settings, pipeline: Pipeline) -> Iterator[tuple[Level, str]]:
    if pipeline.kind == "job" and (lapse := access.revoked_author(tx, pipeline.id, pipeline.generation)):
        yield "error", lapse
    if (last := runs.latest(tx, [pipeline.id]).get(pipeline.id)) and last.state == "failed":
        yield "warning", f"its last run failed; see `rowmill runs show {last.id}`"


def _pipeline(tx: Transaction, settings: Settings, pipeline: Pipeline) -> Iterator[tuple[Level, str]]:
    declaration = Declaration.parse(pipelines.version(tx, pipeline, pipeline.generation))
    try:
        compiled = compile_checked(tx, settings, declaration, pipeline.plan)
        require_price(settings, compiled.plan)
    except Invalid as invalid:
        yield from (("error", str(problem)) for problem in invalid.problems)
        return
    if compiled.ddl:
        yield "error", f"its target, or a column of it, is gone; `rowmill enable {pipeline.name}` makes it again"
    if pipeline.started_at and not Capture(tx, pipeline.id, compiled.plan).is_intact():
        yield "error", "its triggers are missing or switched off; a running fleet installs them and compares every row"
    yield from (("warning", advice) for advice in compiled.advice + missing_key(settings, compiled.plan))
