"""Row-level security for the tables that Rowmill creates from sources that have row-level security.

If a target has one row for each source row, a reader sees the target's rows whose source rows that reader can see. Any
other table can be read only by its owner. The policy names no column of a source, so it blocks none of the
application's migrations. It calls a function whose body is plain text, and which PostgreSQL inlines into the reader's
query.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.ownership import owners, roles
from registry.ownership.sources import Sources
from registry.plans.joins import Join, KeyPart

sql = Statements(__file__, uses=[roles.sql])

POLICY = "rowmill_source"
_OWNER_ONLY = "Only the owner reads this table, because a source of it has row-level security."
# The key types whose equality operator is not PostgreSQL's own, or that a target holds as text.
_COMPARED_AS_TEXT = ("citext", "ltree", "enum")


@dataclass(frozen=True)
class RowSource:
    """Where each row of a target comes from."""

    pipeline_id: int
    table: str
    key: Sequence[KeyPart]
    # The joined tables whose row a reader must be able to see as well. Each is the last join of a path from the source.
    paths: Sequence[Sequence[Join]]
    # Each child table needs a function of its own beside the target's.
    is_child: bool = False


class _State(Struct, frozen=True):
    owner: str
    is_enabled: bool
    is_forced: bool
    # The comment on Rowmill's policy, which identifies the policy's definition. None if there is no policy.
    description: str | None
    has_other_policies: bool
    has_permissive_policies: bool
    may_create_function: bool
    can_hand_over: bool
    owner_may_create: bool
    column_types: dict[str, str]


def _state(tx: Transaction, table: TableName) -> _State | None:
    """Read the table's policies and owner. Returns None unless Rowmill created the table and may alter it."""
    return tx.first(_State, sql("state"), schema=table.schema, name=table.name, policy=POLICY)


def has_only_derived_policy(tx: Transaction, table: TableName) -> bool:
    """Whether Rowmill's policy is the only policy on the table."""
    state = _state(tx, table)
    return state is not None and state.description is not None and not state.has_other_policies


def follow(tx: Transaction, table: TableName, sources: Sources, rows: RowSource | None = None) -> None:
    """Bring the table's policy in line with its sources. The table is locked only if something must change."""
    if (state := _state(tx, table)) is None:
        return
    if not sources.protected:
        # The policy stays if a source has been dropped, because the table may still hold its protected rows.
        if state.description is not None and sources.are_all_there:
            _unprotect(tx, table, state)
        return
    if rows and state.may_create_function and all(part.target in state.column_types for part in rows.key):
        statements, description = _by_source_row(table, state, rows)
        read = [TableName.parse(name) for name in (rows.table, *(path[-1].table for path in rows.paths))]
        is_forced = tx.value(sql("hides_rows_from"), role=state.owner, tables=[source.sql for source in read])
    else:
        statements = [f"CREATE POLICY {POLICY} ON {table.sql} USING (false)"]
        description, is_forced = _OWNER_ONLY, False
    if (state.is_enabled, state.is_forced, state.description) != (True, is_forced, description):
        force = "FORCE" if is_forced else "NO FORCE"
        tx.script(
            ";".join(
                [
                    f"ALTER TABLE {table.sql} ENABLE ROW LEVEL SECURITY, {force} ROW LEVEL SECURITY",
                    f"DROP POLICY IF EXISTS {POLICY} ON {table.sql}",
                    *statements,
                    f"COMMENT ON POLICY {POLICY} ON {table.sql} IS {literal(description)}",
                ]
            )
        )


def _unprotect(tx: Transaction, table: TableName, state: _State) -> None:
    _drop_policy(tx, table.sql)
    if not state.has_other_policies:
        tx.script(f"ALTER TABLE {table.sql} DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY")


def _by_source_row(table: TableName, state: _State, rows: RowSource) -> tuple[list[str], str]:
    """Return the statements that create a policy by source row, and the comment for that policy."""
    suffix = f"_{sha256(table.sql.encode()).hexdigest()[:12]}" if rows.is_child else ""
    schema, name = table.schema or "", f"{_function_name(rows.pipeline_id)}{suffix}()"
    function = f"{quoted(schema)}.{name}"
    conditions = list(dict.fromkeys(map(_is_visible, rows.paths)))
    query = f"SELECT {comma_separated(f's.{quoted(part.source)}' for part in rows.key)} FROM {rows.table} s"
    if conditions:
        query += f" WHERE {' AND '.join(conditions)}"
    definition = sql.script(
        "by_source_row",
        function=function,
        columns=comma_separated(f"key{n} {state.column_types[part.target]}" for n, part in enumerate(rows.key)),
        query=literal(query),
        policy=POLICY,
        table=table.sql,
        # Permissive policies add up, so beside somebody else's this one must only take rows away.
        kind="RESTRICTIVE" if state.has_permissive_policies else "PERMISSIVE",
        same_key=" AND ".join(f"_visible.key{n} = {table.sql}.{quoted(p.target)}" for n, p in enumerate(rows.key)),
    )
    statements = [definition]
    if state.can_hand_over:
        statements += owners.statements("FUNCTION", schema, name, state.owner, is_direct=state.owner_may_create)
    version = sha256(definition.encode()).hexdigest()[:12]
    return statements, f"A reader sees the rows that the source shows to that reader. Version {version}."


def _is_visible(path: Sequence[Join]) -> str:
    """Return the condition that a reader sees the row that the source row `s` reaches along this path.

    A row whose reference is NULL has used no looked-up row, and passes. With a reader's rights, a missing row cannot be
    told from a hidden row, so neither passes.
    """
    if not path[-1].is_lookup:
        return f"EXISTS (SELECT FROM {path[-1].table} e WHERE {_same_key(path[-1].key, 'e', {})})"
    joined: dict[str, str] = {}
    clauses, conditions = [], []
    for n, join in enumerate(path):
        clauses.append(f"LEFT JOIN {join.table} e{n} ON {_same_key(join.key, f'e{n}', joined) or 'true'}")
        is_found = f"e{n}.{quoted(join.key[0].target if join.key else next(iter(join.columns.values())))} IS NOT NULL"
        conditions.append(" OR ".join([is_found, *(f"{_referring(part, joined)} IS NULL" for part in join.key)]))
        joined |= {label: f"e{n}.{quoted(name)}" for label, name in join.columns.items()}
    return f"EXISTS (SELECT FROM (SELECT) start {' '.join(clauses)} WHERE ({') AND ('.join(conditions)}))"


def _referring(part: KeyPart, joined: Mapping[str, str]) -> str:
    return joined.get(part.source, f"s.{quoted(part.source)}")


def _same_key(key: Sequence[KeyPart], alias: str, joined: Mapping[str, str]) -> str:
    """Return a join condition that names its operator's schema, since it runs under the reader's search path."""
    conditions = []
    for part in key:
        cast = "::pg_catalog.text" if part.base in _COMPARED_AS_TEXT or part.compared_as else ""
        if part.compared_as in ("numeric", "bpchar"):
            cast = f"::pg_catalog.{part.compared_as}"
        held, given = f"{alias}.{quoted(part.target)}{cast}", f"{_referring(part, joined)}{cast}"
        conditions.append(f"{held} OPERATOR(pg_catalog.=) {given}{part.collate('target')}")
    return " AND ".join(conditions)


def _function_name(pipeline_id: int) -> str:
    return f"rowmill_visible_rows_{pipeline_id}"


def _drop_policy(tx: Transaction, table: str) -> None:
    functions = tx.column(sql("function_of_policy"), table=table, policy=POLICY)
    tx.script(";".join([f"DROP POLICY {POLICY} ON {table}", *(f"DROP FUNCTION {name}" for name in functions)]))


def remove(tx: Transaction, pipeline_id: int, tables: Sequence[TableName]) -> None:
    """Drop a pipeline's policies and their function. Row-level security stays on, so nobody sees more than before."""
    for table in tables:
        if (state := _state(tx, table)) and state.description is not None:
            _drop_policy(tx, table.sql)
    for function in tx.column(sql("functions_named"), name=_function_name(pipeline_id)):
        tx.script(f"DROP FUNCTION {function} CASCADE")


def remove_all(tx: Transaction) -> None:
    """Drop every remaining policy, including those on tables that no pipeline writes any more."""
    for table in tx.column(sql("tables_with_policy"), policy=POLICY):
        _drop_policy(tx, table)
