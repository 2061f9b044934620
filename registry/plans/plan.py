"""A plan is a declaration with every name resolved and every type known. It is stored with its pipeline as JSON."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, structs

from registry.db.columns import Column
from registry.db.statements import quoted
from registry.languages.cron import Schedule
from registry.plans.distill import Distill
from registry.plans.joins import Join, KeyPart, ancestors, joined_rows
from registry.plans.recipes import ChatRecipe, EmbeddingRecipe, PerRowRecipe, Recipe
from registry.plans.target_names import ANSWERED_BY
from registry.settings.providers import Budget

# The format of stored plans and workflows. A release that changes the format raises this number, and its migration
# rewrites what is stored. A plan in any other format does not decode, so it cannot be misread.
Version = Literal[2]
VERSION: Version = 2


def renamed_labels(earlier: Mapping[str, str], labels: Mapping[str, str]) -> dict[str, str]:
    """Map each renamed enum label to its new name. Both arguments map a label's identity to its name."""
    return {earlier[identity]: label for identity, label in labels.items() if earlier.get(identity, label) != label}


class ChildTable(Struct, frozen=True):
    """A table with a row for each item of a list that the target holds. Its key is the target's, and a position."""

    table: str
    # The target's column that holds the list, as JSON.
    list_column: str
    key: list[KeyPart]
    # Each of an item's fields, with the type in which it is read from the JSON.
    columns: dict[str, str]


class WriteBack(Struct, frozen=True):
    """An output that is copied to the source's column of the same name."""

    column: str
    # The type of the source's column, below any domain.
    type: str
    is_text: bool
    # The column is NOT NULL, so an empty text stands for no value.
    is_required: bool


class Cursor(Struct, frozen=True):
    """The rising column by which a source without triggers is polled, and how often all of it is compared."""

    column: Column
    compare_seconds: float


class Grouping(Struct, frozen=True):
    """A compiled group trigger, which says when a group of rows is ready to be computed."""

    # The source's own key. `Plan.key` is the column that the rows are grouped by.
    row_key: list[KeyPart]
    is_indexed: bool
    idle_seconds: float | None
    staleness_seconds: float | None
    signal: str | None
    signal_reads: list[Column]
    cost_ceiling: int | None


class Limits(Struct, frozen=True):
    """The declaration's `advanced` page sizes and rates."""

    rows_per_scan: int
    rows_per_call: int
    rate_rpm: int | None
    rate_tpm: int | None
    max_concurrency: int | None


class Dependency(Struct, frozen=True, order=True):
    """An object of the catalog, other than a table, whose change can change what a plan gives."""

    kind: Literal["function", "operator", "type", "collation", "view", "text_search"]
    schema: str
    name: str


class Plan(Struct, frozen=True):
    """Everything that capture, the queue and the workers need to know about a pipeline that follows a table."""

    # Both table names are quoted and include their schema.
    source: str
    target: str
    # The source's key, or the group's column. For a rollup it is empty, unless a cursor reads the source.
    key: list[KeyPart]
    # The enrichments, and then the lookups. Capture logs the changes of each under its position, counted from 1.
    joins: list[Join]
    cursor: Cursor | None
    # SQL over `rows` under the alias `s`.
    filter: str | None
    sample_fraction: float
    # The columns that the filter and the inputs name.
    reads: list[Column]
    # The columns that JSONata inputs are evaluated over.
    context: list[str]
    time_column: Column | None
    time_is_indexed: bool
    # The positions of the rollup's keys that an index of the source serves.
    slicing: list[int]
    schedule: Schedule | None
    group: Grouping | None
    recipe: Recipe
    limits: Limits
    declared_budget: dict[str, Any] | None
    version: Version = VERSION
    # For a rollup that keeps history: the source's key, if any, which tells a deleted row from an updated row.
    row_identity: list[Column] = []
    # Set if the fleet may not put triggers on the target. Refreshes then search the target for other people's changes.
    checks_target: bool = False
    dependencies: list[Dependency] = []
    # A digest of each of the application's functions that the expressions call, directly or not.
    definitions: list[str] = []
    # The labels of each enum that the plan reads or writes, keyed by an identity that survives a rename.
    labels: dict[str, dict[str, str]] = {}
    # For each column in `reads` that has been widened, the earlier types in which equal values had a different text.
    former_types: dict[str, list[str]] = {}
    child_tables: list[ChildTable] = []
    write_back: list[WriteBack] = []
    # The label of each looked-up column that the declaration names without its lookup.
    unqualified: dict[str, str] = {}
    # The lookups whose referring rows no index can find.
    unindexed_lookups: list[str] = []
    # How long a changed row must be quiet before it is computed.
    settle_seconds: float | None = None
    # Maps each target whose outputs are written back to columns that the plan reads to whether it has the same grains.
    written_back_from: dict[str, bool] = {}
    # The models, each as provider/model, that answer in this order while the declared model is unavailable.
    fallbacks: list[str] = []
    # The target has the column `_answered_by`. It stays set without fallbacks or a student, as their rows remain.
    records_answerer: bool = False
    distill: Distill | None = None

    @property
    def enrichments(self) -> list[Join]:
        return [join for join in self.joins if not join.is_lookup]

    @property
    def lookups(self) -> list[Join]:
        return [join for join in self.joins if join.is_lookup]

    @property
    def system_columns(self) -> dict[str, str]:
        """The columns that Rowmill adds to the target for its own use, with their types."""
        return self.recipe.system_columns | ANSWERED_BY if self.records_answerer else self.recipe.system_columns

    def voids_student_of(self, earlier: "Plan") -> bool:
        """Whether the rows that a student wrote under `earlier` are stale now, even with the same recipe."""
        return earlier.distill is not None and (
            self.distill is None or self.distill.tolerance < earlier.distill.tolerance
        )

    def with_fallback(self, position: int) -> "Plan":
        """The plan as it is while the fallback at this position, counted from 1, takes the declared model's place."""
        provider, _, model = self.fallbacks[position - 1].partition("/")
        return structs.replace(self, recipe=structs.replace(self.question, provider=provider, model=model))

    @property
    def for_each_model(self) -> list["Plan"]:
        """This plan, followed by the plan with each of its fallbacks."""
        return [self, *(self.with_fallback(position + 1) for position in range(len(self.fallbacks)))]

    @property
    def inputs(self) -> list[str]:
        """The tables that the plan reads: the source first, and then those that it joins."""
        return list(dict.fromkeys([self.source, *(join.table for join in self.joins)]))

    @property
    def written_tables(self) -> list[str]:
        """The target first, and then its child tables."""
        return [self.target, *(child.table for child in self.child_tables)]

    @property
    def copied_outputs(self) -> list[str]:
        """The target's columns that are copied to a child table or to the source."""
        names = [*(child.list_column for child in self.child_tables), *(column.column for column in self.write_back)]
        return list(dict.fromkeys(names))

    @property
    def of_child_tables(self) -> list["Plan"]:
        """For each child table, the plan as it would be if that table were the target and its columns the outputs."""
        plans = []
        for child in self.child_tables:
            (fields,) = (output.fields for output in self.per_row.outputs if output.column == child.list_column)
            recipe = structs.replace(self.per_row, outputs=fields)
            plans.append(
                structs.replace(self, target=child.table, key=child.key, recipe=recipe, child_tables=[], write_back=[])
            )
        return plans

    @property
    def tables_with_triggers(self) -> list[str]:
        return self.inputs[1:] if self.cursor else self.inputs

    @property
    def per_row(self) -> PerRowRecipe:
        """The recipe, for code that is reached only by pipelines whose rows workers compute."""
        assert isinstance(self.recipe, PerRowRecipe)
        return self.recipe

    @property
    def question(self) -> ChatRecipe:
        """The recipe, for code that is reached only by pipelines that call a chat model."""
        assert isinstance(self.recipe, ChatRecipe)
        return self.recipe

    @property
    def embedding(self) -> EmbeddingRecipe:
        """The recipe, for code that is reached only by pipelines that keep embeddings."""
        assert isinstance(self.recipe, EmbeddingRecipe)
        return self.recipe

    @property
    def has_rows_per_grain(self) -> bool:
        """Whether the target may have several rows for one grain."""
        return self.recipe.is_keyed_by_source and bool(self.recipe.own_key)

    @property
    def first_rows(self) -> str:
        """The target with only the first row of each grain, which holds the grain's hashes, as SQL to select from."""
        if not self.has_rows_per_grain:
            return self.target
        return f"(SELECT * FROM {self.target} WHERE {quoted(self.recipe.own_key[0])} = 1)"

    @property
    def rows(self) -> str:
        """The source with its joins, as SQL to select from under the alias `s`."""
        return joined_rows(self.source, self.joins)

    @property
    def own_reads(self) -> list[Column]:
        """The columns in `reads` that belong to the source itself."""
        enriched = {label for join in self.joins for label in join.columns}
        return [column for column in self.reads if column.name not in enriched]

    @property
    def own_inputs(self) -> set[str]:
        """The source's own columns on which a row's result can depend."""
        named = {*(column.name for column in self.reads), *self.context}
        named |= {part.source for join in self.joins for part in join.key}
        return named - {label for join in self.joins for label in join.columns}

    def columns_read_from(self, table: str) -> set[str]:
        """The columns of a table on which results can depend, whether the table is the source or is joined to it."""
        joins = [join for join in self.joins if join.table == table]
        joined = {name for join in joins for name in [*join.columns.values(), *(part.target for part in join.key)]}
        return joined | self.own_inputs if table == self.source else joined

    @property
    def history_joins(self) -> list[Join]:
        """The lookups whose changes end the skipping of history.

        A table that a pipeline writes is not among them. Its first load or a backfill would bring in all the history.
        """
        return [
            join
            for join in self.lookups
            if all(step.is_lookup and not step.is_derived for step in [*ancestors(self.joins, join), join])
        ]

    @property
    def history_reads(self) -> list[Column]:
        """The columns in `reads` whose changes end the skipping of a row."""
        history_joins = self.history_joins
        others = {label for join in self.joins if join not in history_joins for label in join.columns}
        return [column for column in self.reads if column.name not in others]

    @property
    def own_types(self) -> dict[str, str]:
        """The type of the values in each of the target's columns. The column itself may hold them as text."""
        keys = {part.target: part.type for part in self.key} if self.recipe.is_keyed_by_source else {}
        return keys | self.recipe.value_types

    @property
    def target_key(self) -> list[str]:
        """The columns that identify a row of the target."""
        of_source = [part.target for part in self.key] if self.recipe.is_keyed_by_source else []
        return of_source + self.recipe.own_key

    @property
    def budget(self) -> Budget | None:
        return None if self.declared_budget is None else Budget.parse(self.declared_budget)

    @property
    def by_row(self) -> "Plan":
        """The plan as it would be if each row of the source were a grain."""
        return structs.replace(self, key=self.group.row_key) if self.group else self

    @property
    def logged_reads(self) -> list[Column]:
        """The columns, other than the key, whose values capture logs with each change of the source."""
        if not self.recipe.is_keyed_by_source:
            return self.own_reads
        return self.group.signal_reads if self.group else []

    @property
    def watched_columns(self) -> list[str]:
        """The names of all the source's columns that capture logs."""
        keys = [part.source for part in self.by_row.key + self.key]
        return list(dict.fromkeys(keys + [column.name for column in self.logged_reads]))

    def selects_other_rows_than(self, earlier: "Plan") -> bool:
        """Whether replacing `earlier` with this plan needs a backfill to reconcile the target."""
        before = {column.name: column for column in earlier.reads}
        fields = ["source", "target", "key", "joins", "cursor", "filter", "sample_fraction"]
        fields += ["child_tables", "write_back"]
        if not (self.recipe.costs_money and earlier.recipe.costs_money):
            # An edit of a free recipe is applied to every row, without waiting for an operator's backfill.
            fields.append("recipe")
        if self.recipe.voids_results_of(earlier.recipe):
            return True
        is_retyped = any(before.get(column.name, column) != column for column in self.reads)
        return is_retyped or any(getattr(self, field) != getattr(earlier, field) for field in fields)
