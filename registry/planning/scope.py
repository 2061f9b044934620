"""What a declaration may name: the source's columns, and those of its enrichments as `target.column`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import structs

from registry.db.catalog import Attribute, Catalog, CatalogTable
from registry.db.columns import Column
from registry.db.names import TableName
from registry.errors import Invalid, Problem, suggest
from registry.planning.dependencies import CatalogObject
from registry.planning.tables import Tables
from registry.plans.plan import Join, KeyPart, Plan, joined_rows


@dataclass(frozen=True)
class Enrichment:
    """A table that holds at most one row for each of the source's."""

    table: str
    key: list[KeyPart]
    # The columns that are NULL only until the enrichment has computed the row.
    required: list[str]


class Scope:
    """Resolves the column names of one declaration, records which are read, and collects the problems found."""

    def __init__(
        self,
        catalog: Catalog,
        tables: Tables,
        enrichments: Sequence[Enrichment],
        pinned: Plan | None = None,
        writers: Mapping[str, Plan] | None = None,
    ) -> None:
        self.catalog = catalog
        self.tables = tables
        self.source = tables.source
        # The deployed plan that writes each of the tables involved, for those that are a pipeline's target.
        self._writers = writers or {}
        # The plan that has written the target so far, if any.
        self.earlier = self._writers.get(tables.target_name.sql)
        self.problems: list[Problem] = []
        self.reads: set[str] = set()
        # What PostgreSQL resolved the expressions' names to, and the names that they call.
        self.objects: set[CatalogObject] = set()
        self.called: set[str] = set()
        self._attributes: dict[str, Attribute] = dict(self.source.attributes)
        self._origins: dict[str, tuple[Enrichment, CatalogTable, str]] = {}
        # An unqualified name keeps the meaning that it had when deployed, even if a new column has taken that name.
        own = {column.name for column in pinned.own_reads} if pinned else set()
        joins = pinned.joins if pinned else []
        self._pinned_labels = {name: label for join in joins for label, name in join.columns.items() if name not in own}
        for enrichment in enrichments:
            table = catalog.table(TableName.parse(enrichment.table))
            for name, attribute in (table.attributes if table else {}).items():
                if table and (label := f"{table.name.name}.{name}") not in self._attributes:
                    self._attributes[label] = structs.replace(attribute, name=label, not_null=False)
                    self._origins[label] = (enrichment, table, name)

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

        An enrichment's column may be named without its table.
        """
        name = self._pinned_labels.get(name, name) if self._pinned_labels.get(name) in self._attributes else name
        if name in self._attributes:
            return self.own_name(name)
        if (own := name.removeprefix(f"{self.source.name.name}.")) in self.source.attributes:
            return own
        labels = [label for label, (_, _, column) in self._origins.items() if column == name]
        if len(labels) > 1:
            raise ValueError(f"{name!r} could be {' or '.join(labels)}; say which")
        return self.own_name(labels[0]) if labels else None

    def own_name(self, label: str) -> str:
        """Replace an enrichment's key column with the source's, which has a value before the row is enriched."""
        enrichment, _, name = self._origins.get(label, (None, None, None))
        return next((part.source for part in enrichment.key if part.target == name), label) if enrichment else label

    def lacks(self, name: str) -> str:
        """The message for a column that does not exist."""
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
            raise ValueError(f"{column.name} is an enrichment's column; this must be one of {self.source.name} itself")
        return column

    def own_type(self, name: str) -> str | None:
        """The application's type of a column's values, if the pipeline that wrote them stores them as text."""
        _, table, column = self._origins.get(name, (None, self.source, name))
        writer = self._writers.get(table.name.sql)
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
        return [self.catalog.column(self._attributes[name]) for name in sorted(self.reads)]

    @property
    def joins(self) -> list[Join]:
        """The enrichments whose columns have been read so far."""
        joins: dict[str, Join] = {}
        for label in sorted(self.reads & self._origins.keys()):
            enrichment, _, name = self._origins[label]
            join = joins.setdefault(enrichment.table, Join(enrichment.table, enrichment.key, {}, []))
            join.columns[label] = name
            if name in enrichment.required:
                join.required.append(name)
        return list(joins.values())

    @property
    def joined_tables(self) -> list[CatalogTable]:
        tables = (self._origins[label][1] for label in self.reads & self._origins.keys())
        return list({table.name: table for table in tables}.values())

    @property
    def rows(self) -> str:
        return joined_rows(self.source.name.sql, self.joins)
