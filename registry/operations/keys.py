"""Reading the KEY by which a user names a row or a group."""

from collections.abc import Sequence

import msgspec
import psycopg

from registry.db.database import Transaction
from registry.db.statements import as_json, comma_separated, escape_percent
from registry.errors import BadUsage, RowmillError
from registry.plans import grains
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.values import decode_json

# The key's value. For a key of several columns, the text of a JSON array of their values, or of an object.
Key = str | int


def key_texts(key: Key, columns: Sequence[str]) -> list[str | None]:
    """Return the text of each column's value. Raises BadUsage."""
    if "\0" in str(key):
        raise BadUsage("the key holds a NUL character, which no key can")
    if len(columns) == 1:
        return [str(key)]
    try:
        values = decode_json(str(key))
    except (msgspec.DecodeError, RecursionError, ArithmeticError, UnicodeError):
        values = None
    if isinstance(values, dict) and values.keys() == set(columns):
        values = [values[column] for column in columns]
    if not isinstance(values, list) or len(values) != len(columns):
        raise BadUsage(
            f"the key should be a JSON array with a value for each of its columns: [{comma_separated(columns)}]"
        )
    return [value if value is None or isinstance(value, str) else as_json(value) for value in values]


def grain_of_key(tx: Transaction, pipeline: Pipeline, key: Key) -> str:
    """Return the grain of a key of a pipeline that is keyed by its source. The source need not have that row."""
    plan = pipeline.deployed
    columns = [part.source for part in plan.key]
    image = dict(zip(columns, key_texts(key, columns), strict=True))
    expression = escape_percent(grains.grain_of_image(plan, "image"))
    try:
        grain: str | None = tx.value(f"SELECT {expression} FROM (SELECT %(key)s::jsonb AS image) k", key=as_json(image))
    except (psycopg.DataError, psycopg.IntegrityError, UnicodeError):
        grain = None
    if grain is None:
        raise not_a_key(pipeline, key, {part.source: part.type for part in plan.key})
    return grain


def not_a_key(pipeline: Pipeline, key: Key, types: dict[str, str]) -> RowmillError:
    expected = " and ".join(f"its {column} is of type {type_}" for column, type_ in types.items())
    return RowmillError(f"{key!r} is not a key of {pipeline.name}: {expected}")
