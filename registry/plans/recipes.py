"""A recipe is the part of a plan that says how the outputs are computed. Each transform has its own type of recipe.

Code below `registry.transforms` never tests a recipe's type. It reads the capabilities that `BaseRecipe` lists.
The fields of these structs are stored with each plan, so renaming one needs a migration.
"""

from typing import Any, ClassVar, Literal, cast

from msgspec import Struct

from registry.db.columns import Shape
from registry.languages.json_schema.checking import MAX_ITEMS
from registry.languages.placeholders import placeholders
from registry.plans.embeddings import LOCAL_PROVIDER, EmbeddingModel, Split
from registry.plans.formulas import Formula, GroupKey
from registry.plans.members import MemberSelection
from registry.plans.target_names import HASHES, POSITION, STAMPS, TOTAL_KEY, TOTALS


class Input(Struct, frozen=True):
    """One value that fills a prompt's placeholder: a column, or a JSONata expression over the row."""

    name: str
    column: str | None = None
    jsonata: str | None = None


class Attachment(Struct, frozen=True):
    """How an input is shown to a model as a file. Its value is a URL, unless it is a bytea column."""

    kind: Literal["image", "document"]
    is_bytea: bool


class Output(Struct, frozen=True):
    """One field of a model's answer, and the column that stores it."""

    column: str
    type: str
    shape: Shape
    description: str | None = None
    values: list[Any] | None = None
    jsonata: str | None = None
    nullable: bool = False
    # The limits on a number, or on each number of an array.
    minimum: int | float | None = None
    maximum: int | float | None = None
    min_items: int | None = None
    max_items: int | None = None
    # For JSON: its schema, as `json_schema.checking` returns it.
    schema: dict[str, Any] | None = None
    # The attributes of a composite type, or the columns of the child table that holds this list's items.
    fields: "list[Output] | None" = None

    @property
    def is_json_text(self) -> bool:
        """Whether the value is JSON of any form, which a model writes as a string."""
        return self.shape.kind == "json" and self.schema is None and self.fields is None

    @property
    def item_limit(self) -> int | None:
        """The most items that the value may have, if it is a list."""
        is_structured = self.schema is not None or self.fields is not None
        return MAX_ITEMS if self.max_items is None and is_structured else self.max_items


class BaseRecipe(Struct, frozen=True):
    """The capabilities that every recipe declares.

    Every recipe also has these four attributes, as a stored field if the value varies and as a constant if not:

    - `outputs`: the target's columns that it writes, each with a `column` and a `type`.
    - `provider`: the name of the provider that it calls, or None.
    - `members`: which of a group's rows it reads, or None if the pipeline has no group trigger.
    - `keeps_history`: whether rows that are deleted from the source still count in the target.
    """

    # Computing a row costs a call. Budgets then apply, and an edit leaves the rows already written as they are.
    costs_money: ClassVar[bool]
    # A refresh writes the target inside PostgreSQL. Otherwise workers claim rows from the queue, compute them, and
    # store the hashes of their inputs in the target.
    is_computed_in_sql: ClassVar[bool]
    # The target has one row for each value of `Plan.key`. Otherwise it is keyed by `own_key`, is rebuilt as a whole,
    # and capture logs the values of each changed row as well as its key.
    is_keyed_by_source: ClassVar[bool]
    # The columns that Rowmill adds to the target for its own use, with their types.
    system_columns: ClassVar[dict[str, str]]
    # A person may set an output in place of the computed value. The target must have one row for each grain.
    is_correctable: ClassVar[bool] = False
    # Workers look after the target as a whole from time to time, with `Transform.keep_up`.
    needs_upkeep: ClassVar[bool] = False

    @property
    def is_local(self) -> bool:
        """Whether calls run on the workers' machines. They then have no price, no batches and no default budget."""
        return False

    @property
    def own_key(self) -> list[str]:
        """The target's key columns that the recipe computes.

        If the recipe is keyed by the source, this is at most a position, which counts the rows of a grain from 1.
        """
        return []

    def voids_results_of(self, earlier: "BaseRecipe") -> bool:
        """Whether the earlier recipe's results cannot stand beside this one's, so that every row is computed again."""
        return False

    @property
    def formulas(self) -> list[Formula]:
        """The outputs that are computed by SQL expressions."""
        return []

    @property
    def value_types(self) -> dict[str, str]:
        """The type of each output's values. The column itself may hold them as text."""
        return {formula.column: formula.natural_type for formula in self.formulas}

    @property
    def required_outputs(self) -> list[str]:
        """The outputs that are NULL only until their row has been computed."""
        return []

    @property
    def history_digest(self) -> int | None:
        """The digest under which the history of deleted rows is kept, or None if the recipe keeps no history."""
        return None

    @property
    def served_model(self) -> str | None:
        """The version of a trained model that computes the rows, as `name@version`."""
        return None

    def labels_of(self, column: str) -> list[str] | None:
        """The enum labels that the recipe has recorded for an output, if any."""
        return None


class RowRecipe(BaseRecipe, frozen=True):
    """The base of the recipes whose rows workers compute. Each is listed in `PerRowRecipe`.

    They also have the attributes `inputs` and `model`. Calls are limited and counted under `provider` and `model`.
    """

    costs_money: ClassVar[bool] = True
    is_computed_in_sql: ClassVar[bool] = False
    is_keyed_by_source: ClassVar[bool] = True
    keeps_history: ClassVar[bool] = False
    system_columns: ClassVar[dict[str, str]] = STAMPS | HASHES
    # Answers are kept in `rowmill.answers`, and no two chunks make the same request at once.
    stores_answers: ClassVar[bool] = True
    # Each input is read as JSON, which keeps its type and tells NULL from an empty text.
    takes_json_inputs: ClassVar[bool] = False

    @property
    def qualified_model(self) -> str:
        """The model as `provider/model`."""
        recipe = cast("PerRowRecipe", self)
        return f"{recipe.provider}/{recipe.model}"

    @property
    def attachments(self) -> dict[str, Attachment]:
        """The inputs that are files, by name."""
        return {}

    def reads_as_text(self, name: str) -> bool:
        """Whether a JSON input is its column's text, whatever the column's type."""
        return False

    @property
    def _row_outputs(self) -> list[Output]:
        # A field of this base would come first in every subclass, and so change the order of their stored fields.
        return cast("PerRowRecipe", self).outputs

    @property
    def value_types(self) -> dict[str, str]:
        return {output.column: output.type for output in self._row_outputs}

    @property
    def required_outputs(self) -> list[str]:
        return [output.column for output in self._row_outputs if not output.nullable]

    def labels_of(self, column: str) -> list[str] | None:
        return next((output.shape.labels for output in self._row_outputs if output.column == column), None)

    @property
    def placeholders(self) -> list[str]:
        """The names of the texts that a request is built from."""
        return [input_.name for input_ in cast("PerRowRecipe", self).inputs]


class ChatRecipe(RowRecipe, frozen=True, tag="Question", omit_defaults=True):
    """What a chat model is asked for each row or group. An edit of any field makes the rows already written stale."""

    provider: str
    model: str
    # The request in chat-completions form, with its placeholders.
    form: dict[str, Any]
    inputs: list[Input]
    outputs: list[Output]
    members: MemberSelection | None
    attachments: dict[str, Attachment] = {}

    is_correctable: ClassVar[bool] = True

    @property
    def placeholders(self) -> list[str]:
        return placeholders(self.form)


class PythonRecipe(RowRecipe, frozen=True, tag="Python"):
    """A function that is called with each row's inputs, and returns its outputs."""

    # As `module:name`.
    function: str
    version: str
    inputs: list[Input]
    outputs: list[Output]

    provider: ClassVar[str] = "python"
    members: ClassVar[None] = None
    takes_json_inputs: ClassVar[bool] = True
    is_correctable: ClassVar[bool] = True

    @property
    def model(self) -> str:
        return self.function

    @property
    def is_local(self) -> bool:
        return True


class Prediction(Struct, frozen=True):
    """What an output holds of a label: its predicted value, that value's probability, or one class's probability."""

    label: str
    is_confidence: bool
    probability_of: str | None

    @property
    def is_probability(self) -> bool:
        return self.is_confidence or self.probability_of is not None


class PredictRecipe(RowRecipe, frozen=True, tag="Predict"):
    """One version of a trained model, which predicts each row's outputs from its features."""

    # As `name@version`, and the digest of that version's files.
    model: str
    digest: str
    # One for each feature, under the feature's name.
    inputs: list[Input]
    # The features that are categories or texts. Training read them as text too.
    text_inputs: list[str]
    outputs: list[Output]
    # One for each output.
    predictions: list[Prediction]

    provider: ClassVar[str] = "predict"
    members: ClassVar[None] = None
    stores_answers: ClassVar[bool] = False
    takes_json_inputs: ClassVar[bool] = True
    is_correctable: ClassVar[bool] = True

    @property
    def served_model(self) -> str:
        return self.model

    @property
    def is_local(self) -> bool:
        return True

    def reads_as_text(self, name: str) -> bool:
        return name in self.text_inputs


class EmbeddingRecipe(RowRecipe, frozen=True, tag="Embedding"):
    """A vector for each passage of a row's text. The target has a row for each passage."""

    embedder: EmbeddingModel
    # With its placeholders.
    text: str
    split: Split | None
    is_indexed: bool
    inputs: list[Input]
    # The position and the passage. The column of the vectors has no fixed type, and counts as a system column.
    outputs: list[Output]

    members: ClassVar[None] = None
    stores_answers: ClassVar[bool] = False
    needs_upkeep: ClassVar[bool] = True
    system_columns: ClassVar[dict[str, str]] = STAMPS | HASHES | {"_passage_hash": "uuid", "embedding": "real[]"}

    @property
    def provider(self) -> str:
        return self.embedder.provider

    @property
    def model(self) -> str:
        return self.embedder.name

    @property
    def is_local(self) -> bool:
        return self.provider == LOCAL_PROVIDER

    @property
    def own_key(self) -> list[str]:
        return [POSITION]

    def voids_results_of(self, earlier: BaseRecipe) -> bool:
        return isinstance(earlier, EmbeddingRecipe) and earlier.embedder != self.embedder


class Formulas(BaseRecipe, frozen=True, tag=True):
    """One SQL expression for each output, over a row or over a group."""

    outputs: list[Formula]
    members: MemberSelection | None

    costs_money: ClassVar[bool] = False
    is_computed_in_sql: ClassVar[bool] = True
    is_keyed_by_source: ClassVar[bool] = True
    keeps_history: ClassVar[bool] = False
    provider: ClassVar[None] = None
    system_columns: ClassVar[dict[str, str]] = STAMPS

    @property
    def formulas(self) -> list[Formula]:
        return self.outputs


class Rollup(BaseRecipe, frozen=True, tag=True, omit_defaults=True):
    """A GROUP BY over the whole source."""

    keys: list[GroupKey]
    measures: list[Formula]
    # The aggregates whose running totals the target's `_state` holds. The first counts the group's rows.
    slots: list[str]
    # Each measure as SQL over the array `state`. None if adding deltas to the totals would not be exact.
    from_state: list[str] | None
    keeps_history: bool
    # A digest of the declaration. The totals of rows that were written under another digest mean something else.
    digest: int
    # The condition for a group to have a row in the target, as SQL over the group's rows and over the array `state`.
    having: str | None = None
    having_from_state: str | None = None
    # Columns that the keys determine, so that a measure may read them outside an aggregate.
    dependent_columns: list[str] = []

    costs_money: ClassVar[bool] = False
    is_computed_in_sql: ClassVar[bool] = True
    is_keyed_by_source: ClassVar[bool] = False
    provider: ClassVar[None] = None
    members: ClassVar[None] = None
    system_columns: ClassVar[dict[str, str]] = STAMPS | TOTALS

    @property
    def outputs(self) -> list[Formula]:
        return [*self.keys, *self.measures]

    @property
    def formulas(self) -> list[Formula]:
        return self.outputs

    @property
    def own_key(self) -> list[str]:
        return [key.column for key in self.keys]

    @property
    def is_grand_total(self) -> bool:
        return self.own_key == [TOTAL_KEY]

    @property
    def history_digest(self) -> int | None:
        return self.digest if self.keeps_history else None


PerRowRecipe = ChatRecipe | PythonRecipe | PredictRecipe | EmbeddingRecipe
Recipe = PerRowRecipe | Formulas | Rollup
