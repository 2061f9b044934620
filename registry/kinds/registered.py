"""The list of all kinds. To add a kind, add a line to `KINDS`.

An implementation is imported only when it is used. It brings in the SQL parser or a job's steps, which would slow down
commands such as `status`. What those commands need to know about a kind is therefore written here.
"""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from registry.db.database import Transaction
from registry.errors import Invalid, Problem, suggest
from registry.plans import workflow
from registry.state import access
from registry.state.pipelines import Pipeline

if TYPE_CHECKING:
    from registry.kinds.kind import AnyDeclaration, Kind
    from registry.kinds.run_kind import RunKind


@dataclass(frozen=True)
class Registration:
    """Where a kind is implemented, and what reports need to know about it."""

    name: str
    # The `Kind` class, below `registry.kinds`.
    implementation: str
    # What the list of pipelines shows for a declaration that leaves these out.
    default_trigger: str
    default_transform: str | None = None
    # Whether its runs act in the name of whoever saved the version, and so stop when that token is revoked.
    runs_as_author: bool = False

    @property
    def has_runs(self) -> bool:
        return self.name in workflow.KINDS


KINDS = {
    registration.name: registration
    for registration in [
        Registration("enrich", "follow.kind.FollowKind", "schedule", default_transform="llm"),
        Registration("aggregate", "follow.kind.FollowKind", "schedule"),
        Registration("sql", "sql.kind.SqlKind", "manual"),
        Registration("job", "job.kind.JobKind", "manual", runs_as_author=True),
    ]
}


@cache
def load(name: str) -> "Kind[Any]":
    """Import and return the implementation of a kind."""
    module, _, class_name = KINDS[name].implementation.rpartition(".")
    kind: Kind[Any] = getattr(import_module(f"registry.kinds.{module}"), class_name)()
    return kind


def load_all() -> dict[str, "Kind[Any]"]:
    """Return every kind by name. A long-running process calls this at its start, so that no work waits for imports."""
    return {name: load(name) for name in KINDS}


def load_run_kind(name: str) -> "RunKind[Any]":
    """Like `load`, for a kind that works in runs."""
    assert KINDS[name].has_runs
    return cast("RunKind[Any]", load(name))


def kind_of(written: Any) -> "Kind[Any]":
    """Return the kind that an unparsed declaration names. Raises Invalid."""
    given = written.get("kind") if isinstance(written, dict) else None
    if given is None:
        # Parsing then reports the missing kind together with the declaration's other problems.
        return load("enrich")
    if (name := str(given).strip().lower()) not in KINDS:
        raise Invalid([Problem(("kind",), f"should be one of {', '.join(KINDS)}{suggest(str(given), KINDS)}")])
    return load(name)


def parse_declaration(written: Any) -> "AnyDeclaration":
    """Parse a declaration of any kind. Raises Invalid."""
    declaration: AnyDeclaration = kind_of(written).parse(written)
    return declaration


def revoked_author(tx: Transaction, pipeline: Pipeline, generation: int | None) -> str | None:
    """Return why a version may not run, if it runs as an author whose token has been revoked."""
    return access.revoked_author(tx, pipeline.id, generation) if KINDS[pipeline.kind].runs_as_author else None
