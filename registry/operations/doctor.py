"""Checking the set-up, and naming the fix for whatever is wrong."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from registry.broker import celery_config
from registry.db import schema
from registry.db.database import Database, Transaction
from registry.deployment import stalls, unreadable
from registry.errors import PipelineDeleted, RowmillError
from registry.kinds import registered
from registry.operations import notifying
from registry.operations.replication import Level, examine_publications
from registry.operations.runtime_status import RuntimeStatus, fleet_trouble, runtime_status
from registry.settings.model import Settings
from registry.state import copies, pipelines, processes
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
    for problem in notifying.examine(tx, settings):
        yield Finding("notifications", "warning", problem)

    for pipeline in (pipeline for pipeline in pipelines.every(tx) if pipeline.generation):
        state, reason = runtime_status(pipeline, settings, fleet_processes, tx.now(), stalled.get(pipeline.id))
        with suppress(PipelineDeleted):
            yield from _examine_pipeline(tx, settings, pipeline, state, reason)


def _examine_pipeline(
    tx: Transaction, settings: Settings, pipeline: Pipeline, state: RuntimeStatus, reason: str | None
) -> list[Finding]:
    subject = f"pipeline {pipeline.name}"
    if pipeline.copy_hold:
        return [Finding(subject, "warning", f"held: {pipeline.copy_hold}")]
    if fault := unreadable.reason(tx, pipeline):
        return [Finding(subject, "error", fault)]
    findings = []
    if revoked := registered.revoked_author(tx, pipeline, pipeline.generation):
        findings.append(Finding(subject, "error", revoked))
    for level, message in registered.load(pipeline.kind).examine(tx, settings, pipeline):
        findings.append(Finding(subject, level, message))
    if state == "stalled":
        findings.append(Finding(subject, "error", f"stalled: {reason}"))
    if not findings and state in ("paused", "held", "over_budget"):
        findings.append(Finding(subject, "warning", f"{state.replace('_', ' ')}: {reason}"))
    return findings or [Finding(subject, "ok", "fits its tables")]
