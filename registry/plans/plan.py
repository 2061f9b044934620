"""A plan is a declaration with every name resolved and every type known. It is stored with its pipeline."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any, ClassVar, Literal

from msgspec import Struct, structs

from registry.db.statements import comma_separated, quoted
from registry.settings.model import Budget

ValueKind = Literal["text", "integer", "number", "boolean", "date", "time", "timestamp", "timestamptz", "uuid", "json"]

_STAMPS = {"_generation": "integer", "_written_at": "timestamp with time zone"}
_HASHES = {"_input_hash": "bytea", "_request_hash": "uuid"}
# A rollup's running totals, and a digest of the recipe that they follow.
_TOTALS = {"_state": "numeric[]", "_recipe": "bigint"}
SYSTEM_COLUMNS = _STAMPS | _HASHES | _TOTALS

# The format of stored plans and workflows. A release that changes the format raises this number, and its migration
# rewrites what is stored. A plan in any other format does not decode, so it cannot be misread.
Version = Literal[2]
VERSION: Version = 2


class Shape(Struct, frozen=True):
    """What a column accepts, as far as an answer can be checked before it is written."""

    kind: ValueKind
    array: bool = False
    max_length: int | None = None
    magnitude_below: int | None = None
    labels: list[str] | None = None


class Column(Struct, frozen=True):
    name: str
    number: int
    type: str
    # The type's name below any domain and without modifiers, such as int4 or varchar.
    base: str
    collation: str | None


class KeyPart(Struct, frozen=True):
    source: str
    target: str
    type: str
    base: str
    # For a text type: the collation on the source's side and on the target's.
    collations: dict[str, str]
    # The key is an enum, and the target holds its label.
    is_text_in_target: bool = False

    @property
    def target_type(self) -> str:
        return "text" if self.is_text_in_target else self.type

    def collate(self, side: str) -> str:
        return f" COLLATE {self.collations[side]}" if side in self.collations else ""


class Join(Struct, frozen=True):
    """An enrichment that the plan reads."""

    table: str
    key: list[KeyPart]
    # From the name that the plan knows each by, `target.column`, to the column.
    columns: dict[str, str]
    required: list[str]


def joined_rows(source: str, joins: list[Join]) -> str:
    """The source with its enrichments' columns beside its own. `_has_N` tells whether one's values are there."""
    if not joins:
        return source
    columns, clauses = ["s.*"], []
    for n, join in enumerate(joins):
        columns += [f"e{n}.{quoted(name)} AS {quoted(label)}" for label, name in join.columns.items()]
        required = comma_separated(f"e{n}.{quoted(name)}" for name in ["_generation", *join.required])
        columns.append(f"num_nulls({required}) = 0 AS _has_{n}")
        clauses.append(f"LEFT JOIN {join.table} e{n} ON {same_key(join.key, 's', f'e{n}') or 'true'}")
    return f"(SELECT {comma_separated(columns)} FROM {source} s {' '.join(clauses)})"


def same_key(key: list[KeyPart], source: str, target: str) -> str:
    """Where the two sides differ in type or collation, each gets a comparison that its own index can serve."""
    conditions = []
    for part in key:
        ours, theirs = f"{source}.{quoted(part.source)}", f"{target}.{quoted(part.target)}"
        if part.is_text_in_target:
            conditions += [f"{theirs} = {ours}::text", f"{ours} = {enum_or_null(theirs, part.type)}"]
        else:
            conditions.append(f"{theirs} = {ours}{part.collate('target')}")
            if part.collate("source") != part.collate("target"):
                conditions.append(f"{ours} = {theirs}{part.collate('source')}")
    return " AND ".join(conditions)


def enum_or_null(text: str, enum: str) -> str:
    """SQL for the value with this label. Text that Rowmill has kept may name a label that has since been removed."""
    return f"(CASE WHEN {text} = ANY((SELECT enum_range(NULL::{enum}))::text[]) THEN {text}::{enum} END)"


def renamed_labels(earlier: Mapping[str, str], labels: Mapping[str, str]) -> dict[str, str]:
    """From each old label to its new one. Both arguments give labels by their identity."""
    return {earlier[each]: label for each, label in labels.items() if earlier.get(each, label) != label}


class Cursor(Struct, frozen=True):
    column: Column
    compare_seconds: float


class Input(Struct, frozen=True):
    name: str
    column: str | None = None
    jsonata: str | None = None


class Output(Struct, frozen=True):
    column: str
    type: str
    shape: Shape
    description: str | None = None
    values: list[Any] | None = None
    jsonata: str | None = None
    nullable: bool = False


class Order(Struct, frozen=True):
    column: str
    descending: bool
    # The enum whose labels the column holds as text.
    own_type: str | None = None

    @property
    def value(self) -> str:
        """SQL over the row `s`."""
        return f"s.{quoted(self.column)}::{self.own_type}" if self.own_type else f"s.{quoted(self.column)}"


class MemberSelection(Struct, frozen=True):
    """Which of a group's members are sent."""

    prefer: str | None
    order_by: list[Order]
    limit: int | None
    characters: int


class Grouping(Struct, frozen=True):
    # The source's own key. The plan's is the group's column.
    row_key: list[KeyPart]
    is_indexed: bool
    idle_seconds: float | None
    staleness_seconds: float | None
    signal: str | None
    signal_reads: list[Column]
    cost_ceiling: int | None


class ChatRecipe(Struct, frozen=True, tag="Question"):
    """Everything whose edit makes the rows already written stale."""

    provider: str
    model: str
    form: dict[str, Any]
    inputs: list[Input]
    outputs: list[Output]
    members: MemberSelection | None

    system_columns: ClassVar = _STAMPS | _HASHES


class Formula(Struct, frozen=True):
    column: str
    type: str
    sql: str
    # Before it is made to fit the column, and whether that can round it.
    natural_type: str
    is_narrowed: bool


class Formulas(Struct, frozen=True, tag=True):
    outputs: list[Formula]
    members: MemberSelection | None

    system_columns: ClassVar = _STAMPS


class Period(Struct, frozen=True):
    unit: str
    timezone: str


class GroupKey(Formula, frozen=True):
    is_nullable: bool
    base: str
    # Set where an index on this column of the source could find a group's rows.
    source_column: str | None
    period: Period | None

    @property
    def is_enum_label(self) -> bool:
        """Whether the key is an enum, which the target holds as text."""
        return self.base == "enum" and self.type == "text"

    @property
    def grouped_by(self) -> str:
        """For GROUP BY. A measure may name the enum itself outside an aggregate."""
        return f"{self.sql}, {self.sql.removesuffix('::text')}" if self.is_enum_label else self.sql


class Rollup(Struct, frozen=True, tag=True):
    keys: list[GroupKey]
    measures: list[Formula]
    # The aggregates whose values `_state` holds. The first counts the group's rows.
    slots: list[str]
    # Each measure as SQL over the array `state`. None unless deltas are exact.
    from_state: list[str] | None
    keeps_history: bool
    # Of what was declared. Rows that were written under another have totals that mean something else.
    digest: int

    system_columns: ClassVar = _STAMPS | _TOTALS

    @property
    def outputs(self) -> list[Formula]:
        return [*self.keys, *self.measures]


def key_index(target: str) -> str:
    """The index over the keys of a rollup whose target Rowmill made. Where it is no primary key, a rebuild makes it."""
    return f"rowmill_key_{sha256(target.encode()).hexdigest()[:16]}"


Recipe = ChatRecipe | Formulas | Rollup


class Schedule(Struct, frozen=True):
    cron: str
    timezone: str


class Limits(Struct, frozen=True):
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
    # Both are quoted and carry their schema.
    source: str
    target: str
    # The source's key, or the group's column. A rollup has one only if it reads by cursor.
    key: list[KeyPart]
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
    # The source's key, if it has one, for a rollup that keeps history. It tells a deleted row from an updated one.
    row_identity: list[Column] = []
    # The fleet may not put triggers on the target, so it looks for what others have changed there.
    checks_target: bool = False
    dependencies: list[Dependency] = []
    # A digest of each of the application's functions that the expressions call, directly or not.
    definitions: list[str] = []
    # The labels of each enum that it reads or writes, by an identity that a rename leaves the same.
    labels: dict[str, dict[str, str]] = {}
    # For each column that it reads and that has been widened, the types in which equal values had another text.
    former_types: dict[str, list[str]] = {}

    @property
    def calls_a_model(self) -> bool:
        return isinstance(self.recipe, ChatRecipe)

    @property
    def is_rollup(self) -> bool:
        return isinstance(self.recipe, Rollup)

    @property
    def inputs(self) -> list[str]:
        return [self.source, *(join.table for join in self.joins)]

    @property
    def tables_with_triggers(self) -> list[str]:
        return self.inputs[1:] if self.cursor else self.inputs

    @property
    def question(self) -> ChatRecipe:
        assert isinstance(self.recipe, ChatRecipe)
        return self.recipe

    @property
    def rows(self) -> str:
        """What to select from, under the alias `s`."""
        return joined_rows(self.source, self.joins)

    @property
    def own_reads(self) -> list[Column]:
        enriched = {label for join in self.joins for label in join.columns}
        return [column for column in self.reads if column.name not in enriched]

    @property
    def own_types(self) -> dict[str, str]:
        """The type of the values in each of the target's columns. The column itself may hold them as text."""
        keys = {part.target: part.type for part in self.key if not self.is_rollup}
        if isinstance(self.recipe, ChatRecipe):
            return keys | {output.column: output.type for output in self.recipe.outputs}
        return keys | {output.column: output.natural_type for output in self.recipe.outputs}

    @property
    def budget(self) -> Budget | None:
        return None if self.declared_budget is None else Budget.parse(self.declared_budget)

    @property
    def by_row(self) -> "Plan":
        """The plan as it would be if each row of the source were a grain."""
        return structs.replace(self, key=self.group.row_key) if self.group else self

    @property
    def logged_reads(self) -> list[Column]:
        """What capture logs of a row of the source, beside its key."""
        return self.own_reads if self.is_rollup else self.group.signal_reads if self.group else []

    @property
    def watched_columns(self) -> list[str]:
        keys = [part.source for part in self.by_row.key + self.key]
        return list(dict.fromkeys(keys + [column.name for column in self.logged_reads]))

    def selects_other_rows_than(self, earlier: "Plan") -> bool:
        """Whether the target may now differ from what capture alone would keep it at."""
        before = {column.name: column for column in earlier.reads}
        members = ["source", "target", "key", "joins", "cursor", "filter", "sample_fraction"]
        # SQL costs nothing, so an edit of it reaches every row without being asked to.
        members += [] if self.calls_a_model and earlier.calls_a_model else ["recipe"]
        is_retyped = any(before.get(column.name, column) != column for column in self.reads)
        return is_retyped or any(getattr(self, member) != getattr(earlier, member) for member in members)
