"""PostgreSQL's binary format, in which vectors travel without becoming Python's floats.

A vector here is the bytes of little-endian 32-bit floats.
"""

import struct
from array import array
from collections.abc import Iterable, Sequence

from psycopg import postgres
from psycopg.adapt import Dumper
from psycopg.pq import Format

from registry.db.database import Transaction

NULL = struct.pack("!i", -1)

_length = struct.Struct("!i").pack
_FLOAT = postgres.types["float4"]
_COPY_START, _COPY_END = b"PGCOPY\n\xff\r\n\0" + bytes(8), struct.pack("!h", -1)
# The server inserts one part of a COPY while the next is being built.
_COPY_PART_BYTES = 128 * 1024


def field(value: bytes | None) -> bytes:
    """Return a value as a field of a row in a COPY."""
    return NULL if value is None else _length(len(value)) + value


def integer_field(value: int) -> bytes:
    return struct.pack("!ii", 4, value)


def _big_endian(vector: bytes) -> "array[int]":
    numbers = array("I", vector)
    numbers.byteswap()
    return numbers


def as_pgvector(vector: bytes) -> bytes:
    return struct.pack("!HH", len(vector) // 4, 0) + _big_endian(vector)


def as_real_array(vector: bytes) -> bytes:
    count = len(vector) // 4
    # Each element follows its length.
    elements = array("I", _length(4)) * (2 * count)
    elements[1::2] = _big_endian(vector)
    return struct.pack("!iiIii", 1, 0, _FLOAT.oid, count, 1) + elements


class RealArray(bytes):
    """A vector that `RealArrayDumper` binds as `real[]`."""


class RealArrayDumper(Dumper):
    format = Format.BINARY
    oid = _FLOAT.array_oid

    def dump(self, obj: bytes) -> bytes:
        return as_real_array(obj)


def select(tx: Transaction, statement: str, /, **values: object) -> list[list[bytes | None]]:
    """Return a query's values in their binary form, ready for `field`."""
    result = tx.connection.execute(statement, values, binary=True).pgresult
    assert result
    columns = range(result.nfields)
    return [[result.get_value(row, column) for column in columns] for row in range(result.ntuples)]


def copy(tx: Transaction, table: str, columns: Sequence[str], rows: Iterable[bytes]) -> None:
    """Insert rows, each of which is its fields joined in the order of the quoted `columns`."""
    count = struct.pack("!h", len(columns))
    with tx.connection.cursor().copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)") as stream:
        part, size = [_COPY_START], 0
        for row in rows:
            part += count, row
            size += len(row)
            if size > _COPY_PART_BYTES:
                stream.write(b"".join(part))
                part, size = [], 0
        stream.write(b"".join([*part, _COPY_END]))
