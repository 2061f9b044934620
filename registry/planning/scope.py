"""What a declaration may name: the source's columns, and those of its enrichments as `target.column`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import structs

from registry.db.catalog import Attribute, Catalog, CatalogTable
from registry.db.names import TableName
from registry.errors import Invalid, Problem, suggest
from registry.planning.dependencies import CatalogObject
from registry.planning.tables import Tables
from registry.plans.plan import Column, Join, KeyPart, Plan, joined_rows


@dataclass(frozen=True)
class Enrichment:
    """A table that holds at most one row for each of the source's."""

    table: str
    key: list[KeyPart]
    # The columns that are NULL only while their value is still to come.
    required: list[str]


class Scope:
    """It remembers what was named, and collects the problems of one declaration."""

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
        # The deployed plan of each table that it reads or writes, if a pipeline writes that table.
        self._writers = writers or {}
        self.earlier = self._writers.get(tables.target_name.sql)
        self.problems: list[Problem] = []
        self.reads: set[str] = set()
        # What PostgreSQL resolved the expressions' names to, and the names that they call.
        self.objects: set[CatalogObject] = set()
        self.called: set[str] = set()
        self._attributes: dict[str, Attribute] = dict(self.source.attributes)
        self._origins: dict[str, tuple[Enrichment, CatalogTable, str]] = {}
        # A bare name goes on meaning what it meant when it was deployed, whatever has taken that name since.
        own = {column.name for column in pinned.own_reads} if pinned else set()
        joins = pinned.joins if pinned else []
        self._meant = {name: label for join in joins for label, name in join.columns.items() if name not in own}
        for enrichment in enrichments:
            table = catalog.table(TableName.parse(enrichment.table))
            for name, attribute in (table.attributes if table else {}).items():
                if table and (label := f"{table.name.name}.{name}") not in self._attributes:
                    self._attributes[label] = structs.replace(attribute, name=label, not_null=False)
                    self._origins[label] = (enrichment, table, name)

    @contextmanager
    def checking(self, *at: str | int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.problems.append(Problem(at, str(error)))
        except Invalid as invalid:
            self.problems += invalid.problems

    def find(self, name: str) -> str | None:
        """An enrichment's column may go without its table, where that leaves no doubt. Raises ValueError."""
        name = self._meant.get(name, name) if self._meant.get(name) in self._attributes else name
        if name in self._attributes:
            return self.own_name(name)
        if (own := name.removeprefix(f"{self.source.name.name}.")) in self.source.attributes:
            return own
        labels = [label for label, (_, _, column) in self._origins.items() if column == name]
        if len(labels) > 1:
            raise ValueError(f"{name!r} could be {' or '.join(labels)}; say which")
        return self.own_name(labels[0]) if labels else None

    def own_name(self, label: str) -> str:
        """An enrichment's key is the source's column, which is there also while the enrichment is not."""
        enrichment, _, name = self._origins.get(label, (None, None, None))
        return next((part.source for part in enrichment.key if part.target == name), label) if enrichment else label

    def lacks(self, name: str) -> str:
        return f"{self.source.name} has no column {name!r}{suggest(name, self._attributes)}"

    def attribute(self, name: str) -> Attribute:
        """Raises ValueError."""
        if (found := self.find(name)) is None:
            raise ValueError(self.lacks(name))
        return self._attributes[found]

    def read(self, name: str) -> Column:
        """Raises ValueError."""
        column = self.catalog.column(self.attribute(name))
        self.reads.add(column.name)
        return column

    def own(self, name: str) -> Column:
        """A column of the source itself, which is not thereby an input. Raises ValueError."""
        column = self.catalog.column(self.attribute(name))
        if column.name in self._origins:
            raise ValueError(f"{column.name} is an enrichment's column; this must be one of {self.source.name} itself")
        return column

    def own_type(self, name: str) -> str | None:
        """The application's type whose values this column holds as text, because another pipeline wrote it."""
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
        return [self.catalog.column(self._attributes[name]) for name in sorted(self.reads)]

    @property
    def joins(self) -> list[Join]:
        joins: dict[str, Join] = {}
        for label in sorted(self.reads & self._origins.keys()):
            enrichment, _, name = self._origins[label]
            join = joins.setdefault(enrichment.table, Join(enrichment.table, enrichment.key, {}, []))
            join.columns[label] = name
            join.required.extend([name] * (name in enrichment.required))
        return list(joins.values())

    @property
    def joined_tables(self) -> list[CatalogTable]:
        return list(
            {
                table.name: table for _, table, _ in map(self._origins.__getitem__, self.reads & self._origins.keys())
            }.values()
        )

    @property
    def rows(self) -> str:
        return joined_rows(self.source.name.sql, self.joins)
