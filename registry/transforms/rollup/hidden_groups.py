"""The table `hidden_groups`: the running totals of the groups that HAVING keeps out of a rollup's target.

Deltas are added to a group's totals, which are normally in its target row. A group that has no row may meet the
condition after the next change, so its totals are kept here. Its keys are not stored, only a digest of them.
"""

from collections.abc import Sequence

from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated
from registry.planning.scope import Scope
from registry.plans.formulas import GroupKey
from registry.plans.grains import KEY_TYPES
from registry.plans.spelling import canonical_text

sql = Statements(__file__)


def can_hold(scope: Scope, keys: Sequence[GroupKey]) -> bool:
    """Whether keys that are equal always have the same digest."""
    is_bytewise = all(scope.attribute(name).deterministic for name in scope.reads)
    return is_bytewise and all(key.base in KEY_TYPES and "COLLATE" not in key.sql for key in keys)


class HiddenGroups:
    """Builds the SQL that reads and writes one rollup's hidden groups."""

    def __init__(self, pipeline_id: int, keys: Sequence[GroupKey]) -> None:
        self._id, self._keys = str(pipeline_id), keys

    def added_to(self, held: str, alias: str) -> str:
        """Extend the query for the target row of the group under `alias`, so that it finds hidden totals too."""
        return sql.script("with_hidden_state", id=self._id, held=held, digest=self._digest(alias))

    def storing(self, fresh: str) -> str:
        """A WITH clause that stores the hidden groups of a query, and offers all of its groups as `fresh`."""
        return sql.script("store", id=self._id, fresh=fresh, digest=self._digest("f"))

    def _digest(self, alias: str) -> str:
        texts = (canonical_text(key.base, f"{alias}.k{n}") for n, key in enumerate(self._keys))
        return f"md5(jsonb_build_array({comma_separated(texts)})::text)::uuid"


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Delete all of a pipeline's hidden groups."""
    tx.run(sql("purge"), id=pipeline_id)
