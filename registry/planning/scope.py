"""What a declaration may name: the source's columns, and those of its enrichments and lookups as `table.column`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import structs

from registry.db.catalog import Attribute, Catalog, CatalogTable
from registry.db.columns import Column
from registry.db.names import MAX_NAME_BYTES, TableName
from registry.errors import Invalid, Problem, suggest
from registry.planning.dependencies import CatalogObject
from registry.planning.tables import Tables
from registry.plans.joins import Join, joined_rows
from registry.plans.plan import Plan


class _Origin(NamedTuple):
    """Where a column of a joined table comes from."""

    join: Join
    table: CatalogTable
    column: str


class Scope:
    """Resolves the column names of one declaration, records which are read, and collects the problems found."""

    def __init__(
        self,
        catalog: Catalog,
        tables: Tables,
        enrichments: Sequence[Join],
        pinned: Plan | None = None,
        writer_of: Callable[[str], Plan | None] = lambda table: None,
    ) -> None:
        """`writer_of` gives the deployed plan that writes a table, if the table is a pipeline's target."""
        self.catalog = catalog
        self.tables = tables
        self.source = tables.source
        self.pinned = pinned
        self.writer_of = writer_of
        # The plan that has written the target so far, if any.
        self.earlier = writer_of(tables.target_name.sql)
        self.problems: list[Problem] = []
        self.reads: set[str] = set()
        # What PostgreSQL resolved the expressions' names to, and the names that they call.
        self.objects: set[CatalogObject] = set()
        self.called: set[str] = set()
        self._attributes: dict[str, Attribute] = dict(self.source.attributes)
        self._origins: dict[str, _Origin] = {}
        self._lookups: list[Join] = []
        # An unqualified name keeps the meaning that it had when deployed, even if a new column has taken that name.
        self._pinned_labels: dict[str, str] = {}
        if pinned:
            own = {column.name for column in pinned.own_reads}
            labels = {name: label for join in pinned.enrichments for label, name in join.columns.items()}
            self._pinned_labels = {
                name: label for name, label in labels.items() if name not in own
            } | pinned.unqualified
        # The looked-up columns that the declaration names without their lookup.
        self.unqualified: dict[str, str] = {}
        for enrichment in enrichments:
            if table := catalog.table(TableName.parse(enrichment.table)):
                self.add_join(enrichment, table)

    def add_join(self, join: Join, table: CatalogTable) -> None:
        """Let the declaration name a table's columns. The plan joins the table only if one of them is read."""
        if join.is_lookup:
            self._lookups.append(join)
            # A lookup replaces an enrichment of the same name.
            for label in [label for label, origin in self._origins.items() if origin.join.alias == join.alias]:
                del self._origins[label], self._attributes[label]
        for name, attribute in table.attributes.items():
            if (label := f"{join.alias}.{name}") not in self._attributes:
                self._attributes[label] = structs.replace(attribute, name=label, not_null=False)
                self._origins[label] = _Origin(join, table, name)

    @contextmanager
    def checking(self, *at: str | int) -> Iterator[None]:
        """Record a ValueError or Invalid as a problem of the field `at`, and go on compiling."""
        try:
            yield
        except ValueError as error:
            self.problems.append(Problem(at, str(error)))
        except Invalid as invalid:
            self.problems += invalid.problems

    def find(self, name: str) -> str | None:
        """The full name of a column, or None. Raises ValueError if the name is ambiguous.

        A column of an enrichment or a lookup may be named without its table.
        """
        label = self._find(name)
        if label and label != name and self.is_looked_up(label):
            self.unqualified[name] = label
        return label

    def _find(self, name: str) -> str | None:
        name = self._pinned_labels.get(name, name) if self._pinned_labels.get(name) in self._attributes else name
        if name in self._attributes:
            return self.own_name(name)
        if (own := name.removeprefix(f"{self.source.name.name}.")) in self.source.attributes:
            return own
        labels = [label for label, origin in self._origins.items() if origin.column == name]
        if len(labels) > 1:
            raise ValueError(f"{name!r} could be {' or '.join(labels)}; say which")
        return self.own_name(labels[0]) if labels else None

    def own_name(self, label: str) -> str:
        """Replace an enrichment's key column with the source's, which has a value before the row is enriched."""
        if (origin := self._origins.get(label)) is None or origin.join.is_lookup:
            return label
        return next((part.source for part in origin.join.key if part.target == origin.column), label)

    def has_lookup(self, name: str) -> bool:
        return any(join.name == name for join in self._lookups)

    def is_looked_up(self, label: str) -> bool:
        return label in self._origins and self._origins[label].join.is_lookup

    def origin(self, label: str) -> tuple[CatalogTable, str]:
        """The table that holds a column, and the column's name there."""
        origin = self._origins.get(label)
        return (origin.table, origin.column) if origin else (self.source, label)

    def lacks(self, name: str) -> str:
        """The message for a column that does not exist."""
        alias, _, column = name.partition(".")
        for origin in self._origins.values():
            if origin.join.name == alias and column:
                return origin.table.lacks(column)
        return f"{self.source.name} has no column {name!r}{suggest(name, self._attributes)}"

    def attribute(self, name: str) -> Attribute:
        """The catalog's entry for a column. Raises ValueError."""
        if (label := self.find(name)) is None:
            raise ValueError(self.lacks(name))
        return self._attributes[label]

    def read(self, name: str) -> Column:
        """Resolve a column, and record that the plan reads it. Raises ValueError."""
        column = self.catalog.column(self.attribute(name))
        self.reads.add(column.name)
        return column

    def own(self, name: str) -> Column:
        """Resolve a column of the source itself, without recording it as an input. Raises ValueError."""
        column = self.catalog.column(self.attribute(name))
        if column.name in self._origins:
            whose = "a lookup's" if self.is_looked_up(column.name) else "an enrichment's"
            raise ValueError(f"{column.name} is {whose} column; this must be one of {self.source.name} itself")
        return column

    def own_type(self, name: str) -> str | None:
        """The application's type of a column's values, if the pipeline that wrote them stores them as text."""
        table, column = self.origin(name)
        writer = self.writer_of(table.name.sql)
        own_type = writer.own_types.get(column) if writer else None
        held = self.catalog.type_of(self._attributes[name]).sql
        if own_type is None or own_type == held or held not in ("text", "text[]"):
            return None
        if (type_ := self.catalog.type_named(own_type)) is None:
            raise ValueError(f"{name} holds values of the type {own_type}, which is gone")
        return type_.plain if type_.stored == held != type_.plain else None

    @property
    def names(self) -> list[str]:
        return list(self._attributes)

    @property
    def columns(self) -> list[Column]:
        """The columns that have been read so far."""
        return [self.catalog.column(self._attributes[name]) for name in sorted(self._needed)]

    @property
    def _needed(self) -> set[str]:
        """The columns that have been read, and those by which the lookups that hold them are joined."""
        needed = set(self.reads)
        for join in reversed(self._lookups):
            if any(self._origins[label].join is join for label in needed & self._origins.keys()):
                needed.update(part.source for part in join.key)
        return needed

    @property
    def joins(self) -> list[Join]:
        """The joins that are read so far: the enrichments, and then each lookup after those that it is joined by."""
        joins: dict[tuple[str, str | None], Join] = {}
        for label in sorted(self._needed & self._origins.keys()):
            known, _, name = self._origins[label]
            join = joins.setdefault((known.table, known.name), structs.replace(known, columns={}, required=[]))
            join.columns[label] = name
            if name in known.required:
                join.required.append(name)
        order = [None, *(join.name for join in self._lookups)]
        return sorted(joins.values(), key=lambda join: order.index(join.name))

    @property
    def joined_tables(self) -> list[CatalogTable]:
        tables = (self._origins[label].table for label in self._needed & self._origins.keys())
        return list({table.name: table for table in tables}.values())

    def name_problems(self) -> list[Problem]:
        """Refuse two columns whose full names PostgreSQL would cut to the same name."""
        by_cut_name: dict[bytes, str] = {}
        return [
            Problem((), f"{first} and {label} begin with the same {MAX_NAME_BYTES} bytes; use a shorter lookup name")
            for label in sorted(self._needed)
            if (first := by_cut_name.setdefault(label.encode()[:MAX_NAME_BYTES], label)) != label
        ]

    @property
    def rows(self) -> str:
        return joined_rows(self.source.name.sql, self.joins)
