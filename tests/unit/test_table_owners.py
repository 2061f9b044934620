"""Each table of the schema rowmill is written by one module. Others call that module, or use SQL that it exports."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]

# A module is a .py file and the .sql file beside it.
OWNERS = {
    "registry/capture/changes": ["changes"],
    "registry/capture/correction_triggers": ["unwatched_targets"],
    "registry/capture/cursors": ["cursors", "seen"],
    "registry/deployment/stalls": ["stalls"],
    "registry/erasure/former_plans": ["former_plans"],
    "registry/erasure/orphaned_answers": ["orphaned_answers"],
    "registry/kinds/follow/written_columns": ["written_columns"],
    "registry/notifications/episodes": ["episodes"],
    "registry/notifications/outbox": ["notifications"],
    "registry/ownership/created_tables": ["lineage"],
    "registry/planning/dependencies": ["dependencies"],
    "registry/queue/backfills": ["backfills"],
    "registry/queue/batches/batches": ["batches"],
    "registry/queue/batches/requests": ["batched"],
    "registry/queue/claims": ["claims"],
    "registry/queue/corrections": ["corrections"],
    "registry/queue/dead_letters": ["dead_letters"],
    "registry/queue/distillations": ["distillations"],
    "registry/queue/floors": ["floors"],
    "registry/queue/groups/readiness": ["groups"],
    "registry/queue/lookup_edits": ["lookup_edits"],
    "registry/queue/pending": ["pending"],
    "registry/queue/skipped": ["skipped"],
    "registry/queue/stale_rows": ["stale_row_queries"],
    "registry/queue/target_checks": ["target_checks", "target_checksums"],
    "registry/queue/trials": ["trial_rows", "trials"],
    "registry/queue/write_backs": ["write_backs"],
    "registry/queue/upkeep": ["upkeep"],
    "registry/learning/artifacts": ["artifact_files", "artifact_names", "artifacts"],
    "registry/runs/dashboards": ["dashboards"],
    "registry/runs/dataset_versions": ["dataset_names", "dataset_versions"],
    "registry/runs/datasets": ["dataset_rows", "datasets"],
    "registry/runs/memories": ["memories"],
    "registry/runs/runs": ["runs"],
    "registry/runs/steps": ["steps"],
    "registry/spend/answers": ["answers"],
    "registry/spend/in_flight": ["requests_in_flight"],
    "registry/spend/origins": ["removed_rows"],
    "registry/spend/reservations": ["reservations", "spend"],
    "registry/spend/raised_bounds": ["raised_bounds"],
    "registry/spend/token_stats": ["token_stats"],
    "registry/spend/vectors": ["vectors"],
    "registry/state/access": ["sessions", "tokens"],
    "registry/state/audit": ["audit"],
    "registry/state/console": ["console"],
    "registry/state/copies": ["home", "installation"],
    "registry/state/counters": ["counters"],
    "registry/state/evaluations": ["evaluations"],
    "registry/state/leases": ["leases"],
    "registry/state/pipeline_updates": ["pipelines"],
    "registry/state/processes": ["processes"],
    "registry/state/progress": ["progress"],
    "registry/state/samples": ["samples"],
    "registry/state/saved_versions": ["versions"],
    "registry/tables/outputs": ["outputs"],
    "registry/tables/remote/owners": ["remote_outputs"],
    "registry/transforms/distillation/examples": ["examples", "unaudited_rows"],
    "registry/transforms/distillation/pools": ["pool_rows"],
    "registry/transforms/rollup/hidden_groups": ["hidden_groups"],
    "registry/transforms/rollup/history": ["counted_rows", "histories", "kept", "kept_totals"],
}

# Writes from outside a table's owner, each with its reason. "{}" stands for a table whose name is computed.
EXCEPTIONS = {
    "registry/state/copies": (
        ["audit", "batches", "cursors", "pipelines", "processes", "trials"],
        "Any write can be the first in a restored copy, so the owners depend on the module that separates the copy.",
    ),
    "registry/state/promotions": (["installation"], "It owns the column that records the last promotion."),
    "registry/db/expiry": (["{}"], "It deletes for whoever calls it, and each call counts as the caller's write."),
    "registry/erasure/queue_rows": (
        ["{}", "changes", "corrections", "dead_letters", "seen", "trial_rows"],
        "It erases a grain from every table of the queue, so that an audit of erasure has one file to read.",
    ),
    "registry/queue/respelling": (["{}"], "One statement rewrites the grains in every table that has them."),
    "registry/runs/datasets": (["{}"], "Each dataset has a table of its own."),
    "registry/transforms/rollup/history": (["{}"], "It names one of its own tables."),
    "registry/transforms/rollup/enum_labels": (["{}"], "It renames labels in all the tables of a rollup's history."),
}

_WRITE = re.compile(
    r"""(?:UPDATE|INSERT\s+INTO|DELETE\s+FROM|MERGE\s+INTO|TRUNCATE)\s+(?:ONLY\s+|TABLE\s+)?rowmill\.(\w*\{|\w+)"""
    r"""|delete_expired\(\s*tx,\s*"(\w+)\""""
)


def tables_written_in(source):
    return {"{}" if "{" in in_sql else in_sql or expired for in_sql, expired in _WRITE.findall(source)}


def writes():
    """Return the tables that each module writes."""
    by_module = defaultdict(set)
    for package in "registry", "beat", "workers", "rowmill":
        for path in (ROOT / package).rglob("*"):
            if path.suffix in (".py", ".sql") and "migrations" not in path.relative_to(ROOT).parts:
                by_module[str(path.relative_to(ROOT).with_suffix(""))] |= tables_written_in(path.read_text())
    return {(module, table) for module, tables in by_module.items() for table in tables}


def allowed():
    owned = {(module, table) for module, tables in OWNERS.items() for table in tables}
    return owned | {(module, table) for module, (tables, _) in EXCEPTIONS.items() for table in tables}


def test_no_table_is_written_outside_its_owner():
    assert sorted(writes() - allowed()) == []


def test_every_listed_write_exists():
    assert sorted(allowed() - writes()) == []


def test_no_table_has_two_owners():
    tables = [table for tables in OWNERS.values() for table in tables]
    assert sorted(tables) == sorted(set(tables))


def test_every_form_of_a_write_is_recognized():
    source = """
        WITH a AS (DELETE FROM rowmill.leases), b AS (UPDATE
            rowmill.pipelines SET hold_reason = NULL)
        INSERT INTO rowmill.{table} SELECT * FROM rowmill.versions FOR UPDATE
        delete_expired(tx, "audit", "at", age)
    """
    assert tables_written_in(source) == {"leases", "pipelines", "{}", "audit"}
