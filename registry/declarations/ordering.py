"""Which declarations feed which, as far as that can be told with no database."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from registry.declarations.files import Draft, complaint
from registry.declarations.model import Declaration
from registry.declarations.names import TableName
from registry.errors import Problem, RowmillError
from registry.sql import as_json


def feeders(drafts: Sequence[Draft]) -> dict[str, list[str]]:
    """For each pipeline, those among the others that write what it reads."""
    declarations = {draft.declaration.name: draft.declaration for draft in drafts}
    targets = {name: TableName.parse(declaration.target) for name, declaration in declarations.items()}
    sources = {name: declaration.source_name for name, declaration in declarations.items()}

    def writers(name: str, declaration: Declaration) -> list[str]:
        source = TableName.parse(sources[name] or declaration.target)
        # Without the catalog, an enrichment is known only by its name standing before a dot.
        text = as_json(declaration.as_written() | {"source": None, "target": None, "description": None}).lower()

        def is_joined(writer: str, table: str) -> bool:
            is_near = sources[writer] == sources[name] and table in text
            return is_near and bool(re.search(rf'(?<!\w){re.escape(table)}(\\")?\.', text))

        return [
            writer
            for writer, target in targets.items()
            if writer != name and (_is_same(target, source) or is_joined(writer, target.name.lower()))
        ]

    return {name: writers(name, declaration) for name, declaration in declarations.items()}


def in_dependency_order(drafts: Sequence[Draft]) -> list[Draft]:
    """A pipeline comes after those that feed it."""
    by_name = {draft.declaration.name: draft for draft in drafts}
    if len(by_name) < len(drafts):
        twice = next(draft for draft in drafts if by_name[draft.declaration.name] is not draft)
        raise complaint([(twice, [Problem(("name",), "is declared twice")])])
    owners: dict[TableName, str] = {}
    for name, draft in by_name.items():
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
