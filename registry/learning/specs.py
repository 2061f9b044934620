"""What the JSON files of a model and of fitted preprocessing hold. This module needs no library of the extra `ml`.

A model's files are `preprocessing.json`, which says how columns become a row of numbers, `model.onnx`, which computes
the outputs from such rows, and `model.json`, which says what the outputs mean. Users read these files, and stored
models must keep loading, so a field is never renamed, and a new field needs a default.
"""

from typing import ClassVar, Literal

from msgspec import Struct

from registry.plans.encoders import PinnedEncoder

PREPROCESSING_FILE, MODEL_FILE, ONNX_FILE = "preprocessing.json", "model.json", "model.onnx"
# The arrays from which `fine_tune` continues. A model that cannot be continued has no such file.
WEIGHTS_FILE = "weights.npz"

# The ONNX graph's one input, of 32-bit floats, with a row for each row and a column for each of the features' numbers.
ONNX_INPUT = "features"
# A text's words are the matches in its lower-case form.
WORD_PATTERN = r"\b\w\w+\b"

Task = Literal["classification", "regression"]
# How a column's values are read. A time is a date or a timestamp, as seconds since 1970 in UTC.
InputKind = Literal["number", "time", "category", "text", "image", "vector"]


class FittedFeature(Struct, frozen=True, tag_field="type"):
    """How one column becomes `width` numbers."""

    column: str
    # Whether NULL is a usable value. Otherwise a row with NULL gets no prediction.
    allows_null: bool

    reads: ClassVar[InputKind]

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def is_scalar(self) -> bool:
        """Whether it is one number, whatever the training rows were."""
        return False

    @property
    def is_counts(self) -> bool:
        """Whether its numbers are mostly 0 and never negative."""
        return False


class Number(FittedFeature, frozen=True, tag="number"):
    """(value - offset) / scale, with `fill` for NULL."""

    fill: float
    offset: float
    scale: float

    reads: ClassVar[InputKind] = "number"

    @property
    def width(self) -> int:
        return 1

    @property
    def is_scalar(self) -> bool:
        return True


class Time(Number, frozen=True, tag="time"):
    reads: ClassVar[InputKind] = "time"


class Category(FittedFeature, frozen=True, tag="category"):
    """A 1 at the value's position among zeros, or if `is_ordinal` the position itself.

    A value that training did not see gives only zeros, or -1. None among the values stands for NULL.
    """

    values: list[str | None]
    is_ordinal: bool

    reads: ClassVar[InputKind] = "category"

    @property
    def width(self) -> int:
        return 1 if self.is_ordinal else len(self.values)

    @property
    def is_scalar(self) -> bool:
        return self.is_ordinal

    @property
    def is_counts(self) -> bool:
        return not self.is_ordinal


class Words(FittedFeature, frozen=True, tag="words"):
    """TF-IDF: (1 + ln(count)) * idf for each term that occurs, scaled to a length of 1. NULL gives zeros.

    A term is 1 to `ngrams` consecutive words, joined by spaces.
    """

    terms: list[str]
    idf: list[float]
    ngrams: int

    reads: ClassVar[InputKind] = "text"

    @property
    def width(self) -> int:
        return len(self.terms)

    @property
    def is_counts(self) -> bool:
        return True


class EncodedText(FittedFeature, frozen=True, tag="encoded_text"):
    """A pretrained encoder's vector for as much of the text as it takes. NULL gives zeros."""

    encoder: PinnedEncoder

    reads: ClassVar[InputKind] = "text"

    @property
    def width(self) -> int:
        return self.encoder.dimensions


class Pixels(FittedFeature, frozen=True, tag="pixels"):
    """The image, resized bilinearly to a square, as values from 0 to 1 by row, column and channel. NULL gives zeros."""

    size: int
    is_grey: bool

    reads: ClassVar[InputKind] = "image"

    @property
    def width(self) -> int:
        return self.size**2 * (1 if self.is_grey else 3)


class PinnedImageEncoder(Struct, frozen=True):
    """An ONNX model that takes RGB images as [images, 3, size, size], with (value / 255 - mean) / std for a channel."""

    name: str
    path: str
    sha256: str
    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    output: str | None


class EncodedImage(FittedFeature, frozen=True, tag="encoded_image"):
    """A pretrained encoder's vector for the image. NULL gives zeros."""

    encoder: PinnedImageEncoder
    dimensions: int

    reads: ClassVar[InputKind] = "image"

    @property
    def width(self) -> int:
        return self.dimensions


class Vector(FittedFeature, frozen=True, tag="vector"):
    """An array of numbers, as it is. NULL gives zeros."""

    dimensions: int

    reads: ClassVar[InputKind] = "vector"

    @property
    def width(self) -> int:
        return self.dimensions


Feature = Number | Time | Category | Words | EncodedText | Pixels | EncodedImage | Vector


class Preprocessing(Struct, frozen=True):
    """The contents of `preprocessing.json`. A row of numbers is the features' numbers, one feature after another."""

    features: list[Feature]

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def inputs(self) -> dict[str, InputKind]:
        return {feature.column: feature.reads for feature in self.features}


class Output(Struct, frozen=True):
    """One label that a model predicts."""

    label: str
    # The label's PostgreSQL type, with text in place of an enum.
    type: str
    task: Task
    # The classes as PostgreSQL casts them to text. The graph's prediction is a position in this list.
    classes: list[str]
    has_probabilities: bool


def prediction_name(position: int) -> str:
    """The graph's output with the prediction for the label at this position: one integer or float for each row."""
    return f"prediction_{position}"


def probabilities_name(position: int) -> str:
    """The graph's output with each class's probability for each row, if the label `has_probabilities`."""
    return f"probabilities_{position}"


class ModelSpec(Struct, frozen=True):
    """The contents of `model.json`."""

    algorithm: str
    outputs: list[Output]
    # The most rows that one run of the graph should get, because its memory grows with them.
    batch_rows: int
