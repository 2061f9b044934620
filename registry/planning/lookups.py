"""Resolving a declaration's lookups, and refusing a join that could give a row more than one match."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from registry.db.catalog import Attribute, Catalog, CatalogTable
from registry.db.names import TableName
from registry.db.statements import comma_separated, quoted
from registry.declarations.lookups import LookupDeclaration
from registry.errors import Invalid, Location, Problem
from registry.planning.scope import Scope
from registry.planning.tables import NOT_TABLES
from registry.planning.targets import INTEGER_TYPES
from registry.plans.grains import KEY_TYPES
from registry.plans.joins import Join, KeyPart
from registry.plans.target_names import TOTAL_KEY

_TEXT_TYPES = {"text", "varchar", "bpchar", "citext"}


def add(
    scope: Scope,
    declared: Mapping[str, LookupDeclaration],
    at: Callable[[str], Location] = lambda name: ("lookups", name),
) -> None:
    """Make the columns of these lookups known to the scope. `at` gives the field that declares each lookup.

    Raises Invalid. Compiling any further would report each use of a refused lookup as a problem of its own.
    """
    deployed = {join.name: join for join in scope.pinned.lookups} if scope.pinned else None
    parents = {name: _parents(lookup, declared) for name, lookup in declared.items()}
    problems: dict[str, Problem | None] = {}
    for name in _parents_first(parents, at):
        # A deployed plan depends only on the lookups that it reads, and keeps their joins if foreign keys change.
        # The others are known if they still work, because a search's condition or an evaluation's truth may read them.
        if deployed is not None and name not in deployed:
            with suppress(ValueError):
                _add(scope, name, declared[name])
            continue
        if problems.keys() & parents[name]:
            problems[name] = None
            continue
        try:
            _add(scope, name, declared[name] if deployed is None else _as_declared(deployed[name]))
        except ValueError as error:
            problems[name] = Problem(at(name), str(error))
    if problems:
        raise Invalid(problem for problem in problems.values() if problem)


def _parents(lookup: LookupDeclaration, declared: Mapping[str, LookupDeclaration]) -> list[str]:
    """The other lookups whose columns this lookup is joined by."""
    qualifiers = {reference.partition(".")[0] for reference in (lookup.on or {}).values() if "." in reference}
    return sorted(qualifiers & declared.keys())


def _parents_first(parents: Mapping[str, list[str]], at: Callable[[str], Location]) -> list[str]:
    """Order the lookups in a way that does not depend on the order in which they are written."""
    try:
        return list(TopologicalSorter(dict(sorted(parents.items()))).static_order())
    except CycleError as error:
        loop = error.args[1]
        fault = f"is joined by its own columns ({' -> '.join(loop)}); each lookup must lead back to the source"
        raise Invalid([Problem(at(loop[0]), fault)]) from None


def _as_declared(join: Join) -> LookupDeclaration:
    return LookupDeclaration(table=join.table, on={part.target: part.source for part in join.key})


def _add(scope: Scope, name: str, lookup: LookupDeclaration) -> None:
    if name == scope.source.name.name:
        raise ValueError(f"has the source's name, so {name}.COLUMN would be ambiguous; give the lookup another name")
    table = _table(scope, TableName.parse(lookup.table))
    on = _by_foreign_key(scope, table) if lookup.on is None else lookup.on
    if unknown := [column for column in on if column not in table.attributes]:
        raise ValueError(table.lacks(unknown[0]))
    if not any(set(key) <= on.keys() for key in unique_keys(scope, table)):
        raise ValueError(_fan_out_message(scope, table, list(on)))
    key = [_key_part(scope.catalog, _referring(scope, on[column]), table, column) for column in sorted(on)]
    is_derived = table.facts.is_created or "_generation" in table.attributes
    scope.add_join(Join(table.name.sql, key, {}, [], name, is_derived), table)


def _table(scope: Scope, name: TableName) -> CatalogTable:
    """Find a table that can be looked up: capture must be able to put triggers on it, and to read all its rows."""
    target = scope.tables.target_name
    table = scope.catalog.table(name)
    if (table.name if table else TableName(name.schema or target.schema, name.name)) == target:
        raise ValueError(f"{name} is this pipeline's own target, so each result would change its own inputs")
    if table is None:
        raise ValueError(scope.catalog.no_such_table(name))
    if scope.earlier and table.name.sql in (child.table for child in scope.earlier.child_tables):
        raise ValueError(f"this pipeline writes {table.name}, so each result would change its own inputs")
    facts = table.facts
    if facts.schema == "rowmill":
        raise ValueError("the schema rowmill is Rowmill's own; choose another table")
    if facts.kind not in "rp":
        raise ValueError(
            f"{table.name} is {NOT_TABLES.get(facts.kind, 'not a table')}, which carries no triggers, so its changes"
            " would be missed; look up a table, or copy it to one with a SQL pipeline"
        )
    if facts.has_children:
        raise ValueError(f"other tables inherit from {table.name}, so its key is not unique")
    if not facts.owned:
        raise ValueError(
            f"following the changes of {table.name} needs triggers, and so the rights of its owner;"
            f" GRANT {quoted(facts.owner)} TO this role"
        )
    if facts.hides_rows:
        raise ValueError(table.hidden_rows_fault)
    return table


def unique_keys(scope: Scope, table: CatalogTable) -> list[list[str]]:
    keys = [index.columns for index in table.indexes if index.unique]
    # A rollup whose keys can be NULL has no index on them until it is first built.
    writer = scope.writer_of(table.name.sql)
    if writer and not writer.recipe.is_keyed_by_source:
        keys.insert(0, writer.target_key)
    # A rollup without keys has one row, and a constant for its primary key.
    return [[] if key == [TOTAL_KEY] else key for key in keys]


def _by_foreign_key(scope: Scope, table: CatalogTable) -> dict[str, str]:
    """Derive `on` from the one foreign key from the source to the table, or else from the table to the source."""
    source = scope.source
    outgoing = [key.columns for key in source.foreign_keys if (key.schema, key.table) == table.name]
    incoming = [
        {own: referenced for referenced, own in key.columns.items()}
        for key in table.foreign_keys
        if (key.schema, key.table) == source.name
    ]
    choices = {_as_yaml(on): on for on in outgoing or incoming}
    if len(choices) > 1:
        raise ValueError(f"several foreign keys join {source.name} and {table.name}; choose {' or '.join(choices)}")
    if choices:
        return next(iter(choices.values()))
    keys = unique_keys(scope, table)
    if [] in keys:
        return {}
    example = _as_yaml(dict.fromkeys(keys[0] if keys else ["KEY"], "COLUMN"))
    raise ValueError(f"no foreign key joins {source.name} and {table.name}; say how they join, as in {example}")


def _as_yaml(on: Mapping[str, str]) -> str:
    return f"on: {{{comma_separated(f'{column}: {reference}' for column, reference in on.items())}}}"


def _fan_out_message(scope: Scope, table: CatalogTable, columns: list[str]) -> str:
    keys = [f"({comma_separated(key)})" for key in unique_keys(scope, table)]
    remedy = f"join it by {' or '.join(dict.fromkeys(keys))}" if keys else "give it a unique index"
    return (
        f"{table.name} has no unique key on ({comma_separated(columns)}), so one row of {scope.source.name} could match"
        f" many of its rows; {remedy}, or look up a rollup of it"
    )


def _referring(scope: Scope, reference: str) -> Attribute:
    """Resolve a value of `on`. Another lookup's column must be qualified, since that decides the order of the joins."""
    attribute = scope.attribute(reference)
    if attribute.name != reference and scope.is_looked_up(attribute.name):
        raise ValueError(f"{scope.source.name} has no column {reference!r}; did you mean {attribute.name!r}?")
    return attribute


def _key_part(catalog: Catalog, referring: Attribute, table: CatalogTable, column: str) -> KeyPart:
    """Pair a column of the looked-up table with the column that gives its value.

    Columns of different types are compared in the key's type, as a foreign key does. In the other type, two keys that
    differ could be equal.
    """
    key = table.attributes[column]
    given, held = catalog.type_of(referring), catalog.type_of(key)
    if held.base not in KEY_TYPES or not key.deterministic:
        raise ValueError(
            f"{key.name!r} of {table.name} is {held.sql}, in which equal values can be spelled differently"
        )
    bases, compared_as = {given.base, held.base}, None
    if "enum" in bases and (bases & {"text", "varchar"} or given.plain == held.plain):
        # The log holds an enum's label as text, since the label may be renamed before the change is read.
        compared_as = "text"
    elif (len(bases) == 1 and "enum" not in bases) or bases <= set(INTEGER_TYPES) or bases == {"text", "varchar"}:
        pass
    elif bases <= _TEXT_TYPES or (given.base in INTEGER_TYPES and held.base == "numeric"):
        compared_as = held.plain if held.base == "citext" else held.base
    else:
        raise ValueError(
            f"joins {key.name!r} of {table.name}, which is {held.sql}, to {referring.name!r}, which is {given.sql};"
            " give both the same type"
        )
    in_source, in_table = referring.collation, key.collation or referring.collation
    collations = {side: name for side, name in (("source", in_source), ("target", in_table)) if name}
    return KeyPart(
        referring.name,
        key.name,
        given.plain,
        given.base,
        collations,
        is_text_in_target=given.base == "enum",
        held_type="text" if held.base == "enum" else held.plain,
        compared_as=compared_as,
    )


def unindexed(scope: Scope) -> dict[str, str | None]:
    """Map each lookup whose referring rows no index can find to the statement that creates one, if one can help."""
    missing: dict[str, str | None] = {}
    for join in scope.joins:
        if join.name is None:
            continue
        usable: dict[TableName, list[str]] = {}
        is_served = not join.key
        for part in join.key:
            table, column = scope.origin(part.source)
            # Nothing is known of the indexes behind a view, so PostgreSQL is left to choose.
            is_served |= table.facts.kind not in "rpm"
            if part.can_use_source_index:
                is_served |= any(index.columns[0] == column for index in table.indexes)
                usable.setdefault(table.name, []).append(column)
        if not is_served:
            indexes = [
                f"CREATE INDEX CONCURRENTLY ON {name.sql} ({comma_separated(map(quoted, columns))})"
                for name, columns in usable.items()
            ]
            missing[join.name] = indexes[0] if indexes else None
    return missing


def advice(scope: Scope, declared: Mapping[str, LookupDeclaration]) -> list[str]:
    """Notes on the lookups that lack an index, and on those that nothing reads."""
    joins = {join.name: join for join in scope.joins}
    notes = [f"nothing reads the lookup {name}, so it has no effect" for name in declared if name not in joins]
    for name, index in unindexed(scope).items():
        cost = f"each change of {TableName.parse(joins[name].table)} reads all of {scope.source.name}"
        notes.append(f"{cost}; run {index}" if index else f"{cost}, because the columns that join them differ in type")
    return notes


def cursor_problems(scope: Scope) -> list[Problem]:
    """A cursor replaces the triggers on the source, so the source's rows cannot be looked up as well."""
    fault = f"needs triggers on {scope.source.name}, which a cursor reads; remove capture, or remove this lookup"
    return [
        Problem(("lookups", join.alias), fault)
        for join in scope.joins
        if join.is_lookup and join.table == scope.source.name.sql
    ]
