"""The parts of a declaration that say how columns become features, and which settings each algorithm takes."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from registry.validation import Document
from registry.values import Whole

MAX_FEATURES = 1500
# The column that says to which partition a row belongs, and its values.
SPLIT_COLUMN = "split"
PARTITIONS = ("train", "validation", "test")

Seed = Annotated[Whole, Field(ge=0, lt=2**32)]

ColumnKind = Literal["number", "time", "category", "text", "image", "vector"]
AlgorithmName = Literal[
    "linear_regression",
    "logistic_regression",
    "decision_tree",
    "random_forest",
    "adaboost",
    "gradient_boosting",
    "nearest_neighbours",
    "naive_bayes",
    "svm",
    "neural_network",
]


class AlgorithmOutline(NamedTuple):
    settings: tuple[str, ...] = ()
    # The only task that it can learn, if it cannot learn both.
    task: Literal["classification", "regression"] | None = None
    can_be_continued: bool = False


_TREE = ("max_depth", "min_leaf_rows", "balance")
ALGORITHMS: dict[str, AlgorithmOutline] = {
    "linear_regression": AlgorithmOutline((), "regression", can_be_continued=True),
    "logistic_regression": AlgorithmOutline(("c", "balance"), "classification", can_be_continued=True),
    "decision_tree": AlgorithmOutline(_TREE),
    "random_forest": AlgorithmOutline(("trees", *_TREE)),
    "adaboost": AlgorithmOutline(("trees", "max_depth", "learning_rate")),
    "gradient_boosting": AlgorithmOutline(("trees", "learning_rate", *_TREE)),
    "nearest_neighbours": AlgorithmOutline(("neighbours",)),
    "naive_bayes": AlgorithmOutline((), "classification", can_be_continued=True),
    "svm": AlgorithmOutline(("kernel", "c", "balance")),
    "neural_network": AlgorithmOutline(
        ("layers", "activation", "epochs", "batch_size", "learning_rate"), can_be_continued=True
    ),
}


class Treatment(Document):
    """How one column becomes numbers. What is left out follows from the column's type and its training rows."""

    kind: ColumnKind | None = Field(default=None, alias="as")
    impute: Literal["median", "mean", "zero", "none"] | None = None
    scale: Literal["standard", "minmax", "none"] | None = None
    encode: Literal["one_hot", "ordinal"] | None = None
    # For text, a model on the Hugging Face hub or in a folder. For an image, a name in the setting image_encoders.
    encoder: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    max_words: Annotated[Whole, Field(ge=1, le=1_000_000)] | None = None
    ngrams: Annotated[Whole, Field(ge=1, le=3)] | None = None
    size: Annotated[Whole, Field(ge=2, le=512)] | None = None


# The kinds of column to which each field of a treatment applies.
APPLIES_TO: dict[str, tuple[ColumnKind, ...]] = {
    "scale": ("number", "time"),
    "encode": ("category",),
    "encoder": ("text", "image"),
    "max_words": ("text",),
    "ngrams": ("text",),
    "size": ("image",),
}
