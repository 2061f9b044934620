"""The one rule that chooses a group's members, as SQL for every transform over groups.

If any member meets `prefer`, only those that meet it are candidates. The candidates are ranked by `order_by`, then
newest first, and then by key. The first `limit` of them are chosen.
"""

from registry.db.statements import Statements, comma_separated, quoted
from registry.plans import grains
from registry.plans.members import MemberSelection
from registry.plans.plan import Plan

sql = Statements(__file__)


def key_columns(plan: Plan) -> dict[str, str]:
    """Return the columns of a member's own key, by their names in the piece `sort_columns`."""
    return {f"_k{n}": column for n, column in enumerate(grains.key_columns(plan.by_row, "source"))}


def pieces(plan: Plan, selection: MemberSelection, *, group: str, is_member: str, limit: int) -> dict[str, str]:
    """Return the pieces that a statement needs in order to use those of selection.sql.

    The piece `sort_columns` is a select list over the source row `s`. `group` identifies a row's group where the rows
    are ranked, and `is_member` is a condition on `s`. The added columns start with `_`, to keep them apart from the
    source's.
    """
    time = f"s.{quoted(plan.time_column.name)}" if plan.time_column else "NULL"
    sort_keys = [
        ("_is_member", is_member, "DESC"),
        ("_is_preferred", f"{selection.prefer or 'false'} IS TRUE", "DESC"),
        *(
            (f"_o{n}", order.value, "DESC NULLS LAST" if order.descending else "ASC NULLS LAST")
            for n, order in enumerate(selection.order_by)
        ),
        ("_at", f"{time}::timestamptz", "DESC NULLS LAST"),
        *((name, column, "DESC") for name, column in key_columns(plan).items()),
    ]
    return {
        "sort_columns": comma_separated(f"{value} AS {name}" for name, value, _ in sort_keys),
        "sort_order": comma_separated(f"{name} {direction}" for name, _, direction in sort_keys),
        "group": group,
        "limit": str(limit),
    }


def chosen_members(plan: Plan, selection: MemberSelection, members: str) -> str:
    """Narrow `members`, the FROM and WHERE clauses of a query of members `s`, to those that are chosen."""
    if not selection.limit:
        return members
    (group,) = grains.key_columns(plan, "source")
    ranking = pieces(plan, selection, group=group, is_member="true", limit=selection.limit)
    return sql.script("chosen_members", members=members, **ranking)
