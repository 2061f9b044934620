"""Deciding from columns' types what features and labels they can be, and how their values are handed over."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from registry.db.catalog import Catalog, CatalogType
from registry.db.database import Transaction
from registry.db.statements import quoted
from registry.declarations.training import APPLIES_TO, Treatment
from registry.errors import RowmillError
from registry.learning.specs import InputKind, PinnedImageEncoder, Task
from registry.learning.tasks import FeatureChoice, Label
from registry.settings.model import Settings
from registry.tables.workspace import Staged

_KINDS_BY_SHAPE: dict[str, InputKind] = {
    "integer": "number",
    "number": "number",
    "boolean": "number",
    "date": "time",
    "timestamp": "time",
    "timestamptz": "time",
}
_KINDS_BY_BASE: dict[str, InputKind] = {"bytea": "image", "enum": "category", "vector": "vector", "halfvec": "vector"}
_TEXT_BASES = ("text", "varchar", "bpchar", "citext", "name")


class ColumnTypes:
    """The types of the columns of a step's input."""

    def __init__(self, tx: Transaction, staged: Staged) -> None:
        self._staged, catalog = staged, Catalog(tx)
        self._by_name = {name: catalog.type_named(name) for name in set(staged.columns.values())}

    def _type(self, column: str) -> CatalogType:
        self._staged.require_columns([column])
        if (type_ := self._by_name[self._staged.columns[column]]) is None:
            raise RowmillError(f"no model can use {column}, which is of type {self._staged.columns[column]}")
        return type_

    def _natural_kind(self, column: str) -> InputKind | None:
        type_ = self._type(column)
        if type_.shape.array:
            return "vector" if type_.shape.kind in ("integer", "number") else None
        return _KINDS_BY_SHAPE.get(type_.shape.kind) or _KINDS_BY_BASE.get(type_.base)

    def _is_text(self, column: str) -> bool:
        return self._type(column).base in _TEXT_BASES and not self._type(column).shape.array

    def default_features(self, excluded: Collection[str]) -> list[str]:
        """The columns whose types say how to learn from them, apart from Rowmill's own, which start with `_`."""
        candidates = [name for name in self._staged.columns if name not in excluded and not name.startswith("_")]
        return [name for name in candidates if self._natural_kind(name) or self._is_text(name)]

    def choices(
        self, features: Sequence[str], treatments: Mapping[str, Treatment], settings: Settings
    ) -> list[FeatureChoice]:
        self._staged.require_columns(list(treatments))
        if unused := [name for name in treatments if name not in features]:
            raise RowmillError(f"preprocess names {unused[0]}, which is no feature")
        return [self._choice(name, treatments.get(name, Treatment()), settings) for name in features]

    def _choice(self, column: str, treatment: Treatment, settings: Settings) -> FeatureChoice:
        given = [field for field in APPLIES_TO if getattr(treatment, field)]
        kind = treatment.kind or self._natural_kind(column)
        if kind is None and not self._is_text(column):
            raise RowmillError(
                f"{column} is of type {self._type(column).sql}, so say how to read it,"
                f" as in preprocess: {{{column}: {{as: category}}}}"
            )
        if kind is None and given:
            kind = APPLIES_TO[given[0]][0]
        if misplaced := [field for field in given if kind not in APPLIES_TO[field]]:
            raise RowmillError(f"{column} is read as {kind}, to which {misplaced[0]} does not apply")
        encoder = treatment.encoder
        return FeatureChoice(
            column,
            kind,
            **treatment.model_dump(exclude={"kind", "encoder"}),
            text_encoder=encoder if kind == "text" else None,
            image_encoder=_image_encoder(settings, encoder) if encoder and kind == "image" else None,
        )

    def label(self, column: str, task: Task | None) -> Label:
        type_ = self._type(column)
        kind = None if type_.shape.array else type_.shape.kind
        if task == "regression" and kind not in ("integer", "number", "boolean"):
            raise RowmillError(f"regression predicts numbers, and the label {column} is of type {type_.sql}")
        if task is None and kind != "integer":
            task = "regression" if kind == "number" else "classification"
        return Label(column, "text" if type_.base == "enum" else type_.plain, task, kind in ("integer", "number"))

    def as_float(self, column: str, kind: InputKind | None) -> str | None:
        """SQL for a column's value as a float, or None if it is to be handed over as text."""
        if kind not in ("number", "time") or self._natural_kind(column) not in ("number", "time"):
            return None
        if self._natural_kind(column) == "time":
            return f"date_part('epoch', {quoted(column)})"
        return f"{quoted(column)}{'::integer' if self._type(column).shape.kind == 'boolean' else ''}::float8"


def _image_encoder(settings: Settings, name: str) -> PinnedImageEncoder:
    """The encoder as the settings describe it. The subprocess adds the digest of its file."""
    encoder = settings.image_encoder(name)
    path = str(Path(encoder.path).absolute())
    return PinnedImageEncoder(name, path, "", encoder.size, encoder.mean, encoder.std, encoder.output)
