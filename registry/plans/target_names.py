"""The names of the columns and the index that Rowmill adds to a target for its own use."""

from hashlib import sha256

STAMPS = {"_generation": "integer", "_written_at": "timestamp with time zone"}
HASHES = {"_input_hash": "bytea", "_request_hash": "uuid"}
# A rollup's running totals, and the digest of the recipe that they were counted by.
TOTALS = {"_state": "numeric[]", "_recipe": "bigint"}
# The key of a rollup that groups by nothing. It is always true.
TOTAL_KEY = "_all"
# NULL if the declared model answered, and otherwise `student`, or the fallback as provider/model.
ANSWERED_BY = {"_answered_by": "text"}
SYSTEM_COLUMNS = STAMPS | HASHES | TOTALS | ANSWERED_BY
# The column of a child table that numbers the items of a list, from 1.
POSITION = "position"


def key_index(target: str) -> str:
    """The name of the index on the keys of a rollup target that Rowmill created.

    The index is the primary key unless a key can be NULL. In that case a rebuild creates it.
    """
    return f"rowmill_key_{sha256(target.encode()).hexdigest()[:16]}"
