"""Finding the passages that are nearest to a vector, by cosine distance."""

from typing import NamedTuple

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.plans import grains
from registry.plans.plan import Plan
from registry.transforms.embedding import index
from registry.transforms.embedding.layout import VectorColumn

sql = Statements(__file__)

# How many candidates the index considers. pgvector's default of 40 misses too many, and it allows at most 1,000.
_LEAST_CANDIDATES, _MOST_CANDIDATES = 200, 1000


class Neighbour(NamedTuple):
    grain: str
    position: int
    passage: str
    distance: float


def nearest(
    tx: Transaction, plan: Plan, column: VectorColumn, vector: str, limit: int, *, is_filtered: bool
) -> list[Neighbour]:
    """`vector` is the text of a value of the column's type. With `is_filtered`, the plan's filter applies."""
    wanted = f"EXISTS (SELECT FROM {plan.rows} s WHERE {grains.same_row(plan)} AND {plan.filter})"
    pieces = {
        "target": plan.target,
        "grain": grains.grain_of_row(plan, "target"),
        "wanted": wanted if is_filtered else "true",
    }

    def select(name: str, **more: str) -> list[Neighbour]:
        return [Neighbour(*row) for row in tx.tuples(sql(name, **pieces, **more), vector=vector, limit=limit)]

    if column.pgvector_schema is None:
        return select("in_arrays")
    pieces |= {"schema": column.pgvector_schema, "type": column.type}
    tx.script(f"SET LOCAL hnsw.ef_search = {min(_MOST_CANDIDATES, max(_LEAST_CANDIDATES, 2 * limit))}")
    found = select("by_index", value=index.compared_value(column), compared_type=index.compared_type(column))
    # The index gives only its candidates, of which a filter may leave too few.
    return found if len(found) == limit else select("exactly")
