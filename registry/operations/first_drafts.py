"""Drafting a first declaration that fits a table, from the table's columns and some of its rows."""

import os
import re
from collections import Counter
from collections.abc import Collection
from itertools import count
from typing import Annotated, Any, NamedTuple

from msgspec import Struct

from registry.db.catalog import Catalog, CatalogTable
from registry.db.database import Database, Transaction
from registry.db.names import MAX_NAME_BYTES, TableName
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.errors import NotFound, RowmillError
from registry.kinds import registered
from registry.kinds.follow import dry_run
from registry.operations.arguments import table_named
from registry.planning.tables import source_keys
from registry.plans.recipes import ChatRecipe
from registry.state import pipelines
from registry.tables import outputs
from registry.values import Limits

_OPENAI_MODEL, _ANTHROPIC_MODEL = "openai/gpt-6-luna", "anthropic/claude-haiku-4-5"

_SAMPLED_ROWS, _COUNTED_ROWS = 200, 50_000
_MAX_INPUTS, _MAX_SUMS = 3, 5
_LEAST_DAILY_CALLS = 10_000
# A column with this many words in a value, on average, holds sentences and not codes or names.
_WORDS_OF_PROSE = 3
_TEXT_TYPES = ("text", "varchar", "bpchar", "citext")
_TIME_KINDS = ("timestamptz", "timestamp", "date")
# A draft must not send these to a provider unasked.
_SECRET = re.compile(
    r"passw|passphrase|secret|token|credential|hash(?!tag)|digest|iban|card_?n|credit_?card"
    r"|(api|access|private|auth|signing|encryption|license)_?key|recovery_?(code|phrase)|seed_?phrase"
    r"|(salt|ssn|pwd|cvv|jwt)(?![a-z])|(?<![a-z])(salt|ssn|(pass|pin|otp|totp|cvc)(?![a-z]))"
)
_TIME_OF_CHANGE = re.compile(r"updated|modified|changed", re.IGNORECASE)


class FirstDraft(Struct, frozen=True):
    declaration: dict[str, Any]
    # What was chosen, for the user to check.
    notes: list[str]


class _Text(NamedTuple):
    """A text column, and the average size of its values."""

    column: str
    words: float
    characters: float


def for_table(
    db: Database,
    table: str,
    *,
    model: str | None = None,
    labels: Annotated[list[str], Limits(max_length=1000)] | None = None,
) -> FirstDraft:
    """Draft a declaration for a table: a model labels its text, or a rollup counts its rows. Nothing is saved."""
    name = table_named(table)
    with dry_run.reading(db) as tx:
        dry_run.forbid_writes(tx)
        if (source := Catalog(tx).table(name)) is None:
            raise NotFound(f"{Catalog(tx).no_such_table(name)}; `rowmill load FILE --table T` makes one from a file")
        if source.name.schema == "rowmill":
            raise RowmillError(f"{source.name} is one of Rowmill's own tables; choose another")
        if not source.facts.readable:
            raise RowmillError(f"this role needs SELECT on {source.name}")
        draft = _Drafter(tx, name, source).draft(model or _model_in_use(tx) or default_model(), labels or [])
    registered.parse_declaration(draft.declaration)
    return draft


def default_model() -> str:
    """OpenAI's small model, or Anthropic's if only that provider's key is set."""
    has_only_anthropic = os.environ.get("ANTHROPIC_API_KEY") and not os.environ.get("OPENAI_API_KEY")
    return _ANTHROPIC_MODEL if has_only_anthropic else _OPENAI_MODEL


def _model_in_use(tx: Transaction) -> str | None:
    """The chat model that the most working pipelines call. Only the workers know which providers have a key."""
    recipes = [each.plan.recipe for each in pipelines.every(tx) if each.plan and each.enabled and not each.pause_cause]
    models = Counter(recipe.qualified_model for recipe in recipes if isinstance(recipe, ChatRecipe))
    return max(models, key=models.__getitem__, default=None)


def labelling(model: str, columns: list[str], labels: list[str], taken: Collection[str] = ()) -> dict[str, Any]:
    """The transform in which a model labels these columns. Its outputs have none of the `taken` names."""
    names = {
        column: column if re.fullmatch(r"\w+", column) else _unused(f"text_{n}", columns)
        for n, column in enumerate(columns, 1)
    }
    texts = [f"{name}: {{{{{name}}}}}" if len(names) > 1 else f"{{{{{name}}}}}" for name in names.values()]
    if labels:
        task = "Choose the label that fits this text best."
        outputs_ = [{"column": _unused("label", taken), "values": list(dict.fromkeys(labels))}]
    else:
        task = "Give the sentiment and the topic of this text."
        outputs_ = [
            {"column": _unused("sentiment", taken), "values": ["positive", "neutral", "negative"]},
            {"column": _unused("topic", taken), "description": "What it is about in one to three words"},
        ]
    transform: dict[str, Any] = {"model": model}
    if model == _OPENAI_MODEL:
        transform["reasoning"] = "none"
    transform["prompt"] = "\n".join([task, "", *texts, ""])
    if inputs := {name: {"column": column} for column, name in names.items() if name != column}:
        transform["inputs"] = inputs
    return transform | {"outputs": outputs_}


def may_be_secret(column: str) -> bool:
    """Whether a column's name suggests a secret, however its words are separated."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", column).lower()
    return _SECRET.search(words) is not None or _SECRET.search(column.lower()) is not None


def _unused(name: str, taken: Collection[str]) -> str:
    return name if name not in taken else next(new for n in count(2) if (new := f"{name}_{n}") not in taken)


class _Drafter:
    def __init__(self, tx: Transaction, name: TableName, source: CatalogTable) -> None:
        self._tx, self._name, self._source = tx, name, source
        catalog = Catalog(tx)
        self._types = {
            column: type_
            for column, attribute in source.attributes.items()
            if not ((type_ := catalog.type_of(attribute)).shape.array or column.startswith("_"))
        }
        self._key = {column for index in source.indexes[:1] if index.unique for column in index.columns}
        self._notes: list[str] = []

    def draft(self, model: str, labels: list[str]) -> FirstDraft:
        if columns := self._text_columns():
            return FirstDraft(self._enrichment(model, columns, labels), self._notes)
        if labels:
            raise RowmillError(f"{self._source.name} has no column of text to label; leave out the labels")
        return FirstDraft(self._rollup(), self._notes)

    def _enrichment(self, model: str, columns: list[str], labels: list[str]) -> dict[str, Any]:
        self._notes.append(f"{model} will read {' and '.join(columns)}")
        declaration = self._head("enrich", "labels")
        if "capture" not in declaration or self._source.indexes:
            source_keys(self._source)  # Refuses a table without a key.
        elif "id" not in self._source.attributes:
            self._notes.append("name the columns that tell its rows apart under capture, as in key: [order_id]")
        if not any(self._source.attributes[column].not_null for column in columns):
            declaration["filter"] = " OR ".join(f"{self._in_sql(column)} IS NOT NULL" for column in columns)
        rows = self._value(f"SELECT count(*) FROM (SELECT FROM {self._source.name.sql} LIMIT {_COUNTED_ROWS}) s")
        return declaration | {
            "transform": labelling(model, columns, labels, self._source.attributes),
            # A first load may use only a part of the budget.
            "budget": {"calls": max(_LEAST_DAILY_CALLS, 2 * rows)},
        }

    def _rollup(self) -> dict[str, Any]:
        self._notes.append(f"{self._source.name} has no column of text for a model, so this is a rollup of its rows")
        days = [{"column": column, "period": "day", "as": "day"} for column in self._of_kind(*_TIME_KINDS)[:1]]
        amounts = [
            column
            for column in self._of_kind("number", "integer")
            if column not in self._key and not re.search(r"(^|_)id$", column, re.IGNORECASE)
        ]
        measures = [{"name": "row_count", "function": "count"}]
        for column in amounts[:_MAX_SUMS]:
            name = _unused(self._shortened(f"total_{column}", spare=2), [each["name"] for each in measures])
            measures.append({"name": name, "function": "sum", "column": column})
        return self._head("aggregate", "totals") | {"group_by": days, "measures": measures}

    def _head(self, kind: str, suffix: str) -> dict[str, Any]:
        """The fields that name the pipeline and its tables, and say how it finds changes."""
        stem = self._shortened(re.sub(r"[^a-z0-9]+", "_", self._name.name.lower()).strip("_") or "table", spare=12)
        names = (f"{stem}_{suffix}" + (f"_{n}" if n > 1 else "") for n in count(1))
        name = next(filter(self._is_free, names))
        head = {"name": name, "kind": kind, "source": str(self._name), "target": name}
        takes_triggers = self._source.facts.owned and self._source.facts.kind in "rp"
        capture = {} if takes_triggers else {"capture": {"cursor": self._cursor()}}
        return head | capture | {"trigger": {"kind": "change"}}

    def _is_free(self, name: str) -> bool:
        """Whether a new pipeline and its target can have this name. Applying the draft must replace nothing."""
        if pipelines.find(self._tx, name):
            return False
        table = TableName(self._source.name.schema, name)
        return Catalog(self._tx).facts(table) is None and outputs.owner_of(self._tx, table) is None

    def _cursor(self) -> str:
        times = self._of_kind("timestamptz", "timestamp")
        ids = [column for column in self._of_kind("integer") if column in self._key or column == "id"]
        cursor = next(iter([*filter(_TIME_OF_CHANGE.search, times), *times, *ids]), None)
        cause = f"this role cannot put triggers on {self._source.name}"
        if cursor is None:
            raise RowmillError(f"{cause}, and it has no time or id column to poll; add a column such as updated_at")
        self._notes.append(f"{cause}, so it is polled by {cursor}")
        return cursor

    def _text_columns(self) -> list[str]:
        """The columns that hold prose, or else the text column with the longest values."""
        names = [name for name, type_ in self._types.items() if type_.base in _TEXT_TYPES and not may_be_secret(name)]
        texts = self._measured([name for name in names if name not in self._key] or names)
        longest = sorted(texts, key=lambda text: -text.characters)
        prose = [text for text in longest if text.words >= _WORDS_OF_PROSE][:_MAX_INPUTS]
        # Without values to go by, every column is as likely as another.
        chosen = prose or longest[: 1 if any(text.characters for text in texts) else _MAX_INPUTS]
        return [text.column for text in texts if text in chosen]

    def _measured(self, columns: list[str]) -> list[_Text]:
        if not columns:
            return []
        values = comma_separated(f"left({quoted(column)}, 2000)" for column in columns)
        statement = f"SELECT {values} FROM {self._source.name.sql} LIMIT {_SAMPLED_ROWS}"
        rows, texts = self._tx.tuples(escape_percent(statement)), []
        for position, column in enumerate(columns):
            filled = [row[position] for row in rows if row[position]] or [""]
            words, characters = sum(len(text.split()) for text in filled), sum(map(len, filled))
            texts.append(_Text(column, words / len(filled), characters / len(filled)))
        return texts

    def _of_kind(self, *kinds: str) -> list[str]:
        return [column for column, type_ in self._types.items() if type_.shape.kind in kinds]

    def _in_sql(self, column: str) -> str:
        return str(self._tx.value("SELECT quote_ident(%(name)s)", name=column))

    def _value(self, statement: str) -> int:
        return int(self._tx.value(escape_percent(statement)))

    @staticmethod
    def _shortened(name: str, spare: int = 0) -> str:
        return name.encode()[: MAX_NAME_BYTES - spare].decode(errors="ignore")
