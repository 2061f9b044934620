"""Compiling a group trigger."""

from registry.declarations.follow import Declaration
from registry.planning.expressions import compile_condition, type_check
from registry.planning.scope import Scope
from registry.plans.joins import KeyPart
from registry.plans.members import MemberSelection, Order
from registry.plans.plan import Grouping


def compile_grouping(scope: Scope, declaration: Declaration, key: list[KeyPart], row_key: list[KeyPart]) -> Grouping:
    """Compile the conditions under which a group is ready."""
    ready, signal, signal_reads = declaration.trigger.ready_when, None, []
    assert ready
    with scope.checking("trigger", "ready_when", "signal"):
        if ready.signal:
            condition = compile_condition(ready.signal, scope)
            # Capture logs these with each write, so they must be the source's own.
            signal_reads = [scope.own(name) for name in sorted({*condition.columns, *(part.source for part in key)})]
            signal = condition.sql
    return Grouping(
        row_key=row_key,
        is_indexed=any(index.columns[0] == part.source for index in scope.source.indexes for part in key),
        idle_seconds=ready.seconds("idle"),
        staleness_seconds=ready.seconds("max_staleness"),
        signal=signal,
        signal_reads=signal_reads,
        cost_ceiling=ready.cost_ceiling,
    )


def compile_selection(scope: Scope, declaration: Declaration) -> MemberSelection | None:
    """Compile the rules by which a group's members are chosen. Returns None if there is no group trigger."""
    if not declaration.trigger.group_by:
        return None
    members, characters = declaration.trigger.members, declaration.advanced.max_group_characters
    if members is None:
        return MemberSelection(None, [], None, characters)
    orders, prefer = [], None
    for position, order in enumerate(members.orders):
        with scope.checking("trigger", "members", "order_by", position):
            name = scope.read(order.column).name
            orders.append(Order(name, order.descending, scope.own_type(name)))
            type_check(scope.catalog, f"SELECT FROM {scope.rows} s ORDER BY {orders[-1].value}")
    with scope.checking("trigger", "members", "prefer"):
        prefer = compile_condition(members.prefer, scope).sql if members.prefer else None
    return MemberSelection(prefer, orders, members.limit, characters)
