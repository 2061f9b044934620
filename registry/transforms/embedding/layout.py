"""Which of a target's columns hold vectors, and of which model.

`embedding` always holds the vectors of a single model. After the model is changed, the new vectors go to
`_next_embedding`, which takes the place of `embedding` once it is complete. The models are recorded in a comment on the
column `_passage_hash`, so that the record stays with the vectors when the table is renamed or its pipeline is deleted.
"""

from dataclasses import dataclass

import msgspec
from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, literal
from registry.plans.embeddings import EmbeddingModel

sql = Statements(__file__)

SERVING, NEXT = "embedding", "_next_embedding"

_COMMENT = "Rowmill's record of the vectors' models. Do not change it: "


class _Recorded(Struct):
    model: EmbeddingModel | None
    dimensions: int | None


class _Attribute(Struct):
    name: str
    type: str
    modifier: int
    pgvector_schema: str | None
    has_half_precision: bool
    comment: str | None


@dataclass(frozen=True)
class VectorColumn:
    name: str
    # None if nothing tells which model made the vectors.
    model: EmbeddingModel | None
    # None until the model's first vector shows its length.
    dimensions: int | None
    # The quoted schema of pgvector, or None if the column is `real[]`.
    pgvector_schema: str | None
    # Whether the column's type states the length.
    is_sized: bool = True
    # Whether pgvector is new enough to have the type `halfvec`.
    has_half_precision: bool = False

    @property
    def type(self) -> str:
        if self.pgvector_schema is None:
            return "real[]"
        return f"{self.pgvector_schema}.vector" + (f"({self.dimensions})" if self.dimensions else "")


@dataclass(frozen=True)
class Layout:
    serving: VectorColumn
    next: VectorColumn | None
    # The type of each of the target's columns.
    types: dict[str, str]
    is_recorded: bool

    @property
    def columns(self) -> list[VectorColumn]:
        return [self.serving, self.next] if self.next else [self.serving]

    @property
    def newest(self) -> VectorColumn:
        """The column that workers write."""
        return self.next or self.serving

    def column_of(self, model: EmbeddingModel) -> VectorColumn | None:
        return next((column for column in self.columns if column.model == model), None)


def read(tx: Transaction, target: str, assumed: EmbeddingModel | None) -> Layout | None:
    """Return a target's layout, or None if the table or its vectors are missing.

    If the record has been lost, the newest column is taken to be of the model `assumed`.
    """
    attributes = {each.name: each for each in tx.all(_Attribute, sql("attributes"), target=target)}
    if not {SERVING, "_passage_hash"} <= attributes.keys():
        return None
    record = _decoded(attributes["_passage_hash"].comment)
    newest = NEXT if NEXT in attributes else SERVING
    models = record or {newest: _Recorded(assumed, assumed.known_dimensions if assumed else None)}

    def column(name: str) -> VectorColumn:
        attribute, recorded = attributes[name], models.get(name) or _Recorded(None, None)
        is_sized = attribute.pgvector_schema is not None and attribute.modifier > 0
        dimensions = attribute.modifier if is_sized else recorded.dimensions
        schema = attribute.pgvector_schema
        return VectorColumn(name, recorded.model, dimensions, schema, is_sized, attribute.has_half_precision)

    types = {name: attribute.type for name, attribute in attributes.items()}
    return Layout(column(SERVING), column(NEXT) if NEXT in attributes else None, types, record is not None)


def read_locked(tx: Transaction, target: str, assumed: EmbeddingModel | None) -> Layout | None:
    """Like `read`, and keep the columns from changing until the transaction ends."""
    if tx.value("SELECT to_regclass(%(target)s)", target=target) is None:
        return None
    tx.script(f"LOCK {target} IN ACCESS SHARE MODE")
    return read(tx, target, assumed)


def record(tx: Transaction, target: str, *columns: VectorColumn) -> None:
    models = {column.name: _Recorded(column.model, column.dimensions) for column in columns}
    tx.script(f"COMMENT ON COLUMN {target}._passage_hash IS {literal(_COMMENT + as_json(models))}")


def _decoded(comment: str | None) -> dict[str, _Recorded] | None:
    try:
        return msgspec.json.decode((comment or "").removeprefix(_COMMENT), type=dict[str, _Recorded])
    except msgspec.DecodeError:
        return None
