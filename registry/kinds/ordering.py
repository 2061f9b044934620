"""Which declarations feed which, as far as that can be told with no database."""

import re
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from registry.db.names import TableName
from registry.db.statements import as_json
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem, RowmillError
from registry.kinds.drafts import Draft, complaint
from registry.kinds.job.declaration import Job
from registry.kinds.parsing import AnyDeclaration
from registry.kinds.sql.graphs import outline


def _tables(declaration: AnyDeclaration) -> tuple[list[TableName], list[TableName]]:
    """Those that must exist before it is deployed, and those that it writes."""
    if isinstance(declaration, Declaration):
        return [TableName.parse(declaration.source_name or declaration.target)], [TableName.parse(declaration.target)]
    if isinstance(declaration, Job):
        return [], []
    try:
        graph = outline(declaration)
    except Invalid:
        return [], []
    return graph.reads, [write.table for write in graph.writes]


def feeders(drafts: Sequence[Draft]) -> dict[str, list[str]]:
    """For each pipeline, those among the others that write what it reads, or that it runs."""
    declarations = {draft.declaration.name: draft.declaration for draft in drafts}
    tables = {name: _tables(declaration) for name, declaration in declarations.items()} if len(drafts) > 1 else {}

    def writers(name: str, declaration: AnyDeclaration) -> Iterator[str]:
        # Without the catalog, an enrichment is known only by its name standing before a dot.
        text = as_json(declaration.as_written() | {"source": None, "target": None, "description": None}).lower()
        for writer, (its_sources, targets) in tables.items():
            sources = tables[name][0]
            is_beside = isinstance(declaration, Declaration) and its_sources == sources
            for target in targets if writer != name else ():
                is_joined = (
                    is_beside
                    and target.name.lower() in text
                    and re.search(rf'(?<!\w){re.escape(target.name.lower())}(\\")?\.', text)
                )
                yield from [writer] * bool(is_joined or any(_is_same(target, source) for source in sources))
        if isinstance(declaration, Job):
            yield from (started for step in declaration.steps if (started := step.starts()) in declarations and started)
        if not isinstance(declaration, Declaration) and declaration.trigger.job in declarations:
            yield str(declaration.trigger.job)

    return {name: list(dict.fromkeys(writers(name, declaration))) for name, declaration in declarations.items()}


def in_dependency_order(drafts: Sequence[Draft]) -> list[Draft]:
    """A pipeline comes after those that feed it."""
    by_name = {draft.declaration.name: draft for draft in drafts}
    if len(by_name) < len(drafts):
        twice = next(draft for draft in drafts if by_name[draft.declaration.name] is not draft)
        raise complaint([(twice, [Problem(("name",), "is declared twice")])])
    owners: dict[TableName, str] = {}
    for name, draft in by_name.items():
        if not isinstance(draft.declaration, Declaration):
            continue
        target = TableName.parse(draft.declaration.target)
        if (first := owners.setdefault(target, name)) != name:
            problem = Problem(("target",), f"{target} is already the target of the pipeline {first}")
            raise complaint([(draft, [problem])])
    try:
        return [by_name[name] for name in TopologicalSorter(feeders(drafts)).static_order()]
    except CycleError as error:
        raise RowmillError(f"these pipelines would feed each other in a loop: {', '.join(error.args[1][1:])}") from None


def _is_same(one: TableName, other: TableName) -> bool:
    return one.name == other.name and (one.schema == other.schema or None in (one.schema, other.schema))
