"""Sorting declarations by which feeds which, as far as that is known without a database."""

import re
from collections.abc import Sequence

from registry.db.names import TableName
from registry.errors import Problem, RowmillError
from registry.kinds import loops
from registry.kinds.drafts import Draft, invalid_drafts
from registry.kinds.kind import Dataflow


def feeders(drafts: Sequence[Draft]) -> dict[str, list[str]]:
    """Map each pipeline to those among the drafts that write what it reads, or that it runs or follows."""
    by_name = {draft.declaration.name: draft for draft in drafts}
    # Finding a dataflow may mean parsing SQL, which a single draft has no use for.
    flows = {name: draft.kind.dataflow(draft.declaration) for name, draft in by_name.items()} if len(drafts) > 1 else {}

    def feeders_of(name: str, draft: Draft) -> list[str]:
        writers = [other for other in flows if other != name and _feeds(flows[other], flows[name])]
        required = [other for other in draft.kind.required_pipelines(draft.declaration) if other in by_name]
        return list(dict.fromkeys(writers + required))

    return {name: feeders_of(name, draft) for name, draft in by_name.items()}


def in_dependency_order(drafts: Sequence[Draft]) -> list[Draft]:
    """Return each draft after those that feed it. Refuses a loop, and two drafts with one name or one target."""

    def refusal(loop: list[str]) -> RowmillError:
        return RowmillError(loops.feeding_message(loop[1:]))

    by_name = {draft.declaration.name: draft for draft in drafts}
    if len(by_name) < len(drafts):
        twice = next(draft for draft in drafts if by_name[draft.declaration.name] is not draft)
        raise invalid_drafts([(twice, [Problem(("name",), "is declared twice")])])
    owners: dict[TableName, str] = {}
    for name, draft in by_name.items():
        target = draft.kind.target(draft.declaration)
        if target and (first := owners.setdefault(target, name)) != name:
            problem = Problem(("target",), f"{target} is already the target of the pipeline {first}")
            raise invalid_drafts([(draft, [problem])])
    return [by_name[name] for name in loops.in_order(feeders(drafts), refusal)]


def _feeds(writer: Dataflow, reader: Dataflow) -> bool:
    for table in writer.writes:
        if any(_may_be_same(table, source) for source in reader.reads):
            return True
        if writer.reads[:1] == reader.reads[:1] and _qualifies_a_column(table, reader.expressions):
            return True
    return False


def _qualifies_a_column(table: TableName, expressions: str) -> bool:
    """Without the catalog, a joined enrichment can be recognized only by its name standing before a dot."""
    name = table.name.lower()
    return name in expressions and re.search(rf'(?<!\w){re.escape(name)}(\\")?\.', expressions) is not None


def _may_be_same(one: TableName, other: TableName) -> bool:
    return one.name == other.name and (one.schema == other.schema or None in (one.schema, other.schema))
