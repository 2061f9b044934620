"""Help with writing a declaration: its problems, what it may name, when it fires, and a SQL pipeline's first rows."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field

from registry.db.database import Database
from registry.db.retries import restarts_after_giving_way
from registry.errors import Invalid, Problem, invalid_declaration
from registry.kinds import registered
from registry.kinds.drafts import draft_from
from registry.kinds.kind import AnyDeclaration
from registry.kinds.outlines import OutlineNode, Sample, Sketch
from registry.operations.running import RunValues
from registry.plans import firings
from registry.state import pipelines

FIRINGS = 5


class LocatedProblem(Struct, frozen=True):
    # The path to the field, as names and list positions, and the line within a field that holds a text such as SQL.
    at: list[str | int]
    line: int | None
    message: str


class Outline(Struct):
    """What is known about a declaration that need not be saved."""

    problems: list[str]
    # The graph of a SQL pipeline or a job, and the values that a run needs.
    parts: list[OutlineNode]
    values: list[str]
    # The same problems, each with its field and line.
    located_problems: list[LocatedProblem]
    # The columns that an enrichment or a rollup may name, with their types, and the likeliest to group by.
    columns: dict[str, str]
    group_key: str | None
    # As it would be saved, with shorthand written out. None if it cannot be saved.
    declaration: dict[str, Any] | None = None
    # For a schedule. The times are in UTC, and `timezone` is the zone that the schedule is written in.
    next_firings: list[datetime] = field(default_factory=list)
    timezone: str | None = None


@restarts_after_giving_way
def outline(db: Database, written: dict[str, Any]) -> Outline:
    """Return what would keep a declaration from being deployed, its graph and its next firings. No row is read.

    The declaration need not be saved.
    """
    try:
        declaration = registered.parse_declaration(written)
    except Invalid as invalid:
        return _outline_of_valid_fields(db, written, invalid.problems)
    sketch = _sketch(db, declaration)
    problems = sketch.problems or registered.load(declaration.kind).deploy_problems(db, declaration)
    result = _outline(problems, sketch)
    result.declaration = declaration.as_written()
    result.next_firings, result.timezone = _firings(declaration)
    return result


def _outline_of_valid_fields(db: Database, written: dict[str, Any], problems: list[Problem]) -> Outline:
    """Leave out the fields that have problems, so that a half-written output does not hide the columns to pick."""
    invalid_fields = {problem.at[0] for problem in problems if problem.at}
    try:
        rest = registered.parse_declaration({name: written[name] for name in written.keys() - invalid_fields})
    except Invalid:
        return _outline(problems, Sketch())
    sketch = _sketch(db, rest)
    result = _outline(problems, Sketch(columns=sketch.columns, group_key=sketch.group_key))
    if "trigger" not in invalid_fields:
        result.next_firings, result.timezone = _firings(rest)
    return result


def _sketch(db: Database, declaration: AnyDeclaration) -> Sketch:
    try:
        return registered.load(declaration.kind).sketch(db, declaration)
    except Invalid as invalid:
        return Sketch(invalid.problems)


def _outline(problems: list[Problem], sketch: Sketch) -> Outline:
    located = [LocatedProblem(list(problem.at), problem.line, problem.message) for problem in problems]
    return Outline(list(map(str, problems)), sketch.parts, sketch.values, located, sketch.columns, sketch.group_key)


def _firings(declaration: AnyDeclaration) -> tuple[list[datetime], str | None]:
    schedule = declaration.trigger.schedule
    return firings.upcoming(schedule, datetime.now(UTC), FIRINGS), schedule.timezone if schedule else None


def next_firings(shown: dict[str, Any]) -> tuple[list[datetime], str | None]:
    """Return the next firings of a declaration that `show` gave, and its time zone. It needs no database."""
    try:
        return _firings(draft_from(shown).declaration)
    except Invalid:
        return [], None


@restarts_after_giving_way
def sample(
    db: Database,
    name: str,
    *,
    only: str | None = None,
    values: RunValues | None = None,
    written: dict[str, Any] | None = None,
) -> list[Sample]:
    """Return the first 50 rows of each table or stage of a SQL pipeline. Nothing is written.

    `only` names one table, stage or file. The working version is used, unless `written` gives a declaration.
    """
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        written = written or pipelines.version(tx, pipeline, pipeline.working_generation)
    try:
        kind = registered.kind_of(written)
        return kind.sample(db, name, kind.parse(written), only, values or {})
    except Invalid as invalid:
        raise invalid_declaration(name, invalid, "fix the declaration before previewing") from None
