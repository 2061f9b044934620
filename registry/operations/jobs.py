"""The operations below /jobs. Each calls the operation for any pipeline, but refuses other kinds."""

from typing import Any

from registry.db.database import Database
from registry.errors import Invalid, NotFound, Problem
from registry.kinds.drafts import Draft
from registry.operations import removal, running, versions
from registry.operations.arguments import Generation, Id, PageSize
from registry.operations.removal import Deleted
from registry.operations.running import ANY_RUN, RunFilter, RunValues
from registry.operations.versions import Saved
from registry.runs.runs import Run
from registry.state import pipelines


def _require_job(db: Database, name: str) -> None:
    with db.transaction() as tx:
        kind = pipelines.named(tx, name).kind
    if kind != "job":
        raise NotFound(f"no job is named {name!r}; that is a pipeline of kind {kind}, which is below /pipelines")


def _require_job_declaration(draft: Draft) -> None:
    if draft.declaration.kind != "job":
        raise Invalid([Problem(("kind",), "should be job; the other kinds are below /pipelines")])


def create(db: Database, actor: str, declaration: Draft) -> Saved:
    """Save a new job as a draft, which may be incomplete."""
    _require_job_declaration(declaration)
    return versions.create(db, actor, declaration)


def put(db: Database, actor: str, name: str, declaration: Draft) -> Saved:
    """Save a whole job as the working version. If it has a `generation`, that must still be the working one."""
    _require_job_declaration(declaration)
    return versions.put(db, actor, name, declaration)


def show(db: Database, name: str, *, deployed: bool = False, generation: Generation | None = None) -> dict[str, Any]:
    """Return a job's working version, or another, in a form that can be edited and saved again."""
    _require_job(db, name)
    return versions.show(db, name, deployed=deployed, generation=generation)


def delete(db: Database, actor: str, name: str) -> Deleted:
    """Remove a job. Its tables and the rows in them stay."""
    _require_job(db, name)
    return removal.delete(db, actor, name)


def start(
    db: Database,
    actor: str,
    name: str,
    *,
    values: RunValues | None = None,
    full_refresh: bool = False,
    dry_run: bool = False,
) -> Run:
    """Queue a run of a job."""
    _require_job(db, name)
    return running.start(db, actor, name, values=values, full_refresh=full_refresh, dry_run=dry_run)


def recent(
    db: Database, name: str, search: RunFilter = ANY_RUN, *, limit: PageSize = 100, before: Id | None = None
) -> list[Run]:
    """List a job's runs, the newest first."""
    _require_job(db, name)
    return running.recent(db, name, search, limit=limit, before=before)
