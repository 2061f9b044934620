"""A plan is a declaration with every name resolved and every type known. It is stored with its pipeline."""

from typing import Any, Literal

from msgspec import Struct, structs

from registry.settings import Budget

Kind = Literal["text", "integer", "number", "boolean", "date", "time", "timestamp", "timestamptz", "uuid", "json"]

SYSTEM_COLUMNS = {
    "_generation": "integer",
    "_written_at": "timestamp with time zone",
    "_input_hash": "bytea",
    "_request_hash": "uuid",
}


class Shape(Struct, frozen=True):
    """What a column accepts, as far as an answer can be checked before it is written."""

    kind: Kind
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


class KeyPart(Struct, frozen=True):
    source: str
    target: str
    type: str
    base: str
    # For a text type: the collation on the source's side and on the target's.
    collations: dict[str, str]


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


class Selection(Struct, frozen=True):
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


class Question(Struct, frozen=True):
    """Everything whose edit makes the rows already written stale."""

    provider: str
    model: str
    form: dict[str, Any]
    inputs: list[Input]
    outputs: list[Output]
    members: Selection | None


class Schedule(Struct, frozen=True):
    cron: str
    timezone: str


class Limits(Struct, frozen=True):
    rows_per_scan: int
    rows_per_call: int
    rate_rpm: int | None
    rate_tpm: int | None
    max_concurrency: int | None


class Plan(Struct, frozen=True):
    # Both are quoted and carry their schema.
    source: str
    target: str
    key: list[KeyPart]
    # SQL over the source under the alias `s`.
    filter: str | None
    sample_fraction: float
    # The columns that the filter and the inputs name.
    reads: list[Column]
    # The columns that JSONata inputs are evaluated over.
    context: list[str]
    time_column: Column | None
    time_is_indexed: bool
    schedule: Schedule | None
    group: Grouping | None
    question: Question
    limits: Limits
    declared_budget: dict[str, Any] | None

    @property
    def budget(self) -> Budget | None:
        return None if self.declared_budget is None else Budget.parse(self.declared_budget)

    @property
    def by_row(self) -> "Plan":
        """The plan as it would be if each row of the source were a grain."""
        return structs.replace(self, key=self.group.row_key) if self.group else self

    @property
    def watched_columns(self) -> list[str]:
        """What capture logs of each row."""
        signal_reads = [column.name for column in self.group.signal_reads] if self.group else []
        return list(dict.fromkeys([part.source for part in self.by_row.key + self.key] + signal_reads))

    def selects_other_rows_than(self, earlier: "Plan") -> bool:
        """Whether the target may now differ from what capture alone would keep it at."""
        before = {column.name: column for column in earlier.reads}
        return any(before.get(column.name, column) != column for column in self.reads) or any(
            getattr(self, member) != getattr(earlier, member)
            for member in ("source", "target", "key", "filter", "sample_fraction")
        )
