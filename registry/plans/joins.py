"""The keys and the joins of a plan, and the SQL that joins by them."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from registry.db.names import TableName
from registry.db.statements import comma_separated, quoted


class KeyPart(Struct, frozen=True):
    """One column of the key, with its name in the source and its name in the target or in a joined table."""

    source: str
    target: str
    type: str
    base: str
    # For a text type: the collation on the source's side and on the target's.
    collations: dict[str, str]
    # The key is an enum, and the target holds its label.
    is_text_in_target: bool = False
    # For a lookup: the key's type in the looked-up table, and a type to cast to if the two columns need one to compare.
    held_type: str | None = None
    compared_as: str | None = None

    @property
    def target_type(self) -> str:
        return self.held_type or ("text" if self.is_text_in_target else self.type)

    @property
    def can_use_source_index(self) -> bool:
        """Whether the comparison leaves the source's column as an index on it holds it."""
        return self.compared_as is None or (self.compared_as == "text" and self.base in ("text", "varchar", "enum"))

    def operands(self, in_source: str, in_target: str) -> tuple[str, str]:
        """SQL for both sides' values, in the type and the collation of the target's side."""
        cast = f"::{self.compared_as}" if self.compared_as else ""
        as_target = f"{in_source}::text" if self.is_text_in_target else f"{in_source}{cast}{self.collate('target')}"
        return as_target, f"{in_target}{cast}"

    def collate(self, side: str) -> str:
        """The COLLATE clause for the source or the target, or "" if the type has no collation there."""
        return f" COLLATE {self.collations[side]}" if side in self.collations else ""


class Join(Struct, frozen=True):
    """A table that has at most one row for each source row: a lookup, or an enrichment of the same source."""

    table: str
    # A lookup may be joined by a column of an earlier join. The part's `source` is then that column's label.
    key: list[KeyPart]
    # Maps the label by which the plan reads a column, `alias.column`, to the column's name in the table.
    columns: dict[str, str]
    # The columns that are NULL only until the enrichment has computed the row.
    required: list[str]
    # The lookup's name in the declaration. An enrichment has none.
    name: str | None = None
    # Whether the looked-up table is written by a pipeline, and not by the application.
    is_derived: bool = False

    @property
    def is_lookup(self) -> bool:
        return self.name is not None

    @property
    def alias(self) -> str:
        """The name that a declaration puts before the table's columns."""
        return self.name or TableName.parse(self.table).name


def ancestors(joins: Sequence[Join], join: Join) -> list[Join]:
    """The joins that lie between the source and this join, in the order of `joins`."""
    labels, found = {part.source for part in join.key}, list[Join]()
    for earlier in reversed(joins):
        if labels & earlier.columns.keys():
            labels |= {part.source for part in earlier.key}
            found.insert(0, earlier)
    return found


def joined_rows(source: str, joins: Sequence[Join]) -> str:
    """SQL for the source with its joins. `_has_N` says whether enrichment N has values for the row."""
    if not joins:
        return source
    columns, clauses = ["s.*"], []
    joined: dict[str, str] = {}
    for n, join in enumerate(joins):
        clauses.append(f"LEFT JOIN {join.table} e{n} ON {same_key(join.key, 's', f'e{n}', joined) or 'true'}")
        joined |= {label: f"e{n}.{quoted(name)}" for label, name in join.columns.items()}
        columns += [f"{joined[label]} AS {quoted(label)}" for label in join.columns]
        if not join.is_lookup:
            required = comma_separated(f"e{n}.{quoted(name)}" for name in ["_generation", *join.required])
            columns.append(f"num_nulls({required}) = 0 AS _has_{n}")
    return f"(SELECT {comma_separated(columns)} FROM {source} s {' '.join(clauses)})"


def same_key(key: list[KeyPart], source: str, target: str, joined: Mapping[str, str] | None = None) -> str:
    """The condition that joins a source row to its target row, given the aliases of both tables.

    Where the two sides differ in type or collation, each side gets a comparison that its own index can serve.
    `joined` gives the SQL for labels that are not columns of `source`.
    """
    conditions = []
    for part in key:
        in_source = (joined or {}).get(part.source, f"{source}.{quoted(part.source)}")
        as_target, in_target = part.operands(in_source, f"{target}.{quoted(part.target)}")
        conditions.append(f"{in_target} = {as_target}")
        if part.is_text_in_target:
            conditions.append(f"{in_source} = {enum_or_null(in_target, part.type)}")
        elif part.can_use_source_index and part.collate("source") != part.collate("target"):
            conditions.append(f"{in_source} = {in_target}{part.collate('source')}")
    return " AND ".join(conditions)


def enum_or_null(text: str, enum: str) -> str:
    """SQL that casts text to an enum, or gives NULL. Stored text may name a label that has been removed."""
    return f"(CASE WHEN {text} = ANY((SELECT enum_range(NULL::{enum}))::text[]) THEN {text}::{enum} END)"
