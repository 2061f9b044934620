"""Finding the grains in which an enrichment's target differs from its source, ignoring grains with unfinished work."""

from registry.capture import changes
from registry.db.statements import Statements
from registry.plans import grains, images
from registry.plans.plan import Plan

sql = Statements(__file__, uses=[changes.sql])


def eligible_grains(plan: Plan) -> str:
    """Return a query of the grains that the target should hold."""
    grain = grains.grain_of_row(plan, "source")
    return f"SELECT DISTINCT {grain} AS grain FROM {plan.rows} s WHERE {grains.eligible(plan)}"


def by_grain(plan: Plan, fresh: str, differs: str) -> str:
    """Return a query of the `kind` and `grain` of each difference. It binds the pipeline's `id`.

    `fresh` is a query of the expected rows. `differs` compares the target's row `t` with the expected row `f`.
    """
    return sql(
        "by_grain",
        fresh=fresh,
        target=plan.first_rows,
        target_grain=grains.grain_of_row(plan, "target"),
        differs=differs,
        changes=images.changes_of_the_source(plan),
        logged_grain=grains.grain_of_image(plan, "image"),
    )
