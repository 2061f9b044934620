"""Fitting preprocessing. It is given only the training rows. This needs the extra `ml`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np
from msgspec import structs

from registry.errors import RowmillError, counted
from registry.learning import encoder_files, specs, values
from registry.learning.reporting import Reporter
from registry.learning.specs import Feature, InputKind, Preprocessing
from registry.learning.tasks import FeatureChoice
from registry.learning.values import Values

MAX_CATEGORIES = 1000
DEFAULT_WORDS = 20_000
_DEFAULT_NGRAMS = 2
_DEFAULT_IMAGE_SIZE = 32
# How many values are looked at to tell categories from text, and grey images from coloured ones.
_SAMPLE = 1000


class _Useless(Exception):
    """Nothing can be learned from a column. The message follows the column's name."""


def fit(
    columns: Mapping[str, Values], choices: Sequence[FeatureChoice], reporter: Reporter, max_words: int = DEFAULT_WORDS
) -> Preprocessing:
    """A column that holds nothing to learn from is left out, with a warning. Raises RowmillError if none is left."""
    fitted, faults = [], []
    for choice in choices:
        try:
            choice = structs.replace(choice, max_words=choice.max_words or max_words)
            fitted.append(_fit(choice, columns[choice.column]))
        except _Useless as reason:
            faults.append(f"{choice.column} {reason}")
    if not fitted:
        raise RowmillError(f"no feature is left to learn from: {'; '.join(faults)}")
    for fault in faults:
        reporter.warn(f"{fault}, so it is left out")
    preprocessing = Preprocessing(fitted)
    for kind in dict.fromkeys(preprocessing.inputs.values()):
        reporter.log(f"as {kind}: {', '.join(name for name, its in preprocessing.inputs.items() if its == kind)}")
    reporter.log(f"each row becomes {counted(preprocessing.width, 'number')}")
    return preprocessing


def _fit(choice: FeatureChoice, column: Values) -> Feature:
    present: Values
    if choice.kind in ("number", "time"):
        numbers = values.numbers(column, are_times=choice.kind == "time")
        present = numbers[~np.isnan(numbers)]
    else:
        present = [value for value in column if value is not None]
    if not len(present):
        raise _Useless("is NULL in every training row")
    nulls = len(column) - len(present)
    # A model that has never seen NULL in a column has no ground for a prediction there, unless the user says so.
    allows_null = choice.impute != "none" and bool(choice.impute or nulls)
    kind = choice.kind or _kind_of_texts(present)
    return _FITTERS[kind](choice, present, nulls if allows_null else 0, allows_null)


def _kind_of_texts(present: Values) -> InputKind:
    texts = [values.text(value) for value in present[:: len(present) // _SAMPLE + 1]]
    words = fmean(len(text.split()) for text in texts)
    is_varied = len(set(texts)) > len(texts) / 2
    return "text" if words >= 3 or (is_varied and words > 1.5) else "category"


def _number(choice: FeatureChoice, present: Values, nulls: int, allows_null: bool) -> Feature:
    numbers = np.asarray(present)
    if not (numbers := numbers[abs(numbers) <= values.LARGEST]).size:
        raise _Useless(f"holds no {choice.kind} in any training row")
    fill = 0.0
    if allows_null and choice.impute != "zero":
        fill = float(numbers.mean() if choice.impute == "mean" else np.median(numbers))
    filled = np.append(numbers, np.full(nulls, fill)) if nulls else numbers
    offset, scale = 0.0, 1.0
    if choice.scale != "none":
        is_range = choice.scale == "minmax"
        offset = float(filled.min() if is_range else filled.mean())
        # The deviation of equal numbers need not be exactly 0.
        if spread := float(np.ptp(filled)):
            scale = spread if is_range else float(filled.std()) or 1.0
    feature = specs.Time if choice.kind == "time" else specs.Number
    return feature(choice.column, allows_null, fill if allows_null else offset, offset, scale)


def _category(choice: FeatureChoice, present: Values, nulls: int, allows_null: bool) -> Feature:
    commonest = Counter(map(values.text, present)).most_common(MAX_CATEGORIES)
    known: list[str | None] = [*sorted(value for value, _ in commonest)]
    return specs.Category(choice.column, allows_null, [*known, None] if nulls else known, choice.encode == "ordinal")


def _text(choice: FeatureChoice, present: Values, nulls: int, allows_null: bool) -> Feature:
    if choice.text_encoder:
        return specs.EncodedText(choice.column, allows_null, encoder_files.pin(choice.text_encoder))

    from sklearn.feature_extraction.text import TfidfVectorizer

    ngrams = choice.ngrams or _DEFAULT_NGRAMS
    words = TfidfVectorizer(token_pattern=specs.WORD_PATTERN, ngram_range=(1, ngrams), max_features=choice.max_words)
    try:
        words.fit([*map(values.text, present), *[""] * nulls])
    except ValueError:
        raise _Useless("has no word in any training row") from None
    return specs.Words(choice.column, allows_null, words.get_feature_names_out().tolist(), words.idf_.tolist(), ngrams)


def _image(choice: FeatureChoice, present: Values, nulls: int, allows_null: bool) -> Feature:
    from registry.learning import images

    def read(value: object) -> tuple[bytes, bool]:
        pixels = images.pixels(data := values.image(value), _DEFAULT_IMAGE_SIZE)
        return data, bool((pixels == pixels[:, :, :1]).all())

    sample = [image for _, image in values.readable(present[:: len(present) // _SAMPLE + 1], read, {})]
    if not sample:
        raise _Useless("holds no readable image")
    if not choice.image_encoder:
        is_grey = all(is_grey for _, is_grey in sample)
        return specs.Pixels(choice.column, allows_null, choice.size or _DEFAULT_IMAGE_SIZE, is_grey)
    digest = images.file_digest(choice.image_encoder.name, Path(choice.image_encoder.path))
    pinned = structs.replace(choice.image_encoder, sha256=digest)
    dimensions = len(images.ImageEncoder(pinned).encode(sample[0][0]))
    return specs.EncodedImage(choice.column, allows_null, pinned, dimensions)


def _vector(choice: FeatureChoice, present: Values, nulls: int, allows_null: bool) -> Feature:
    lengths = Counter(len(vector) for _, vector in islice(values.readable(present, values.vector, {}), _SAMPLE))
    if not lengths:
        raise _Useless("holds no array of numbers")
    return specs.Vector(choice.column, allows_null, lengths.most_common(1)[0][0])


# Each takes the values that are not NULL, the number of NULLs that will be filled, and whether NULL is usable.
_FITTERS: dict[InputKind, Callable[[FeatureChoice, Values, int, bool], Feature]] = {
    "number": _number,
    "time": _number,
    "category": _category,
    "text": _text,
    "image": _image,
    "vector": _vector,
}
