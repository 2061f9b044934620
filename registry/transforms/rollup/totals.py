"""Deriving a rollup's measures from running totals, to which a refresh can add the deltas of changed rows."""

from sqlglot import exp

from registry.db.catalog import CatalogType
from registry.languages.sql.expressions import written
from registry.planning import targets
from registry.planning.expressions import aggregates_in, result_type
from registry.planning.scope import Scope
from registry.plans.recipes import Rollup


class Totals:
    """Collects the aggregates whose running totals a rollup needs, in `slots`. The first counts the group's rows."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.slots = ["count(*)"]
        # If a numeric column loses its declared scale, an average's last digits are no longer exact. A rollup whose
        # history is in running totals goes on using them anyway, since the history would otherwise be lost.
        earlier = scope.earlier.recipe if scope.earlier else None
        self._has_kept_totals = isinstance(earlier, Rollup) and earlier.keeps_history and earlier.from_state is not None

    def over_state(self, tree: exp.Expr) -> str | None:
        """An expression over a group as SQL over the array `state`, if running totals determine it exactly."""
        tree = exp.Paren(this=tree.copy())
        for call in aggregates_in(tree, self._scope):
            whole = call.parent if isinstance(call.parent, exp.Filter) and call.arg_key == "this" else call
            if (total := self._total(call, whole)) is None:
                return None
            whole.replace(exp.Var(this=total))
        return None if tree.find(exp.Column) else written(tree)

    def _total(self, call: exp.Expr, whole: exp.Expr) -> str | None:
        """One aggregate call as SQL over running totals, or None if totals cannot give it exactly."""
        name = call.name.lower() if isinstance(call, exp.Anonymous) else ""
        if name not in ("count", "sum", "avg") or len(call.expressions) != 1 or call.find(exp.Distinct, exp.Order):
            return None
        argument = written(call.expressions[0])
        where = f" FILTER ({written(whole.expression).strip()})" if whole is not call else ""

        def slot(function: str) -> str:
            sql = f"{function}({argument}){where}"
            if sql not in self.slots:
                self.slots.append(sql)
            return f"state[{self.slots.index(sql) + 1}]"

        if name == "count":
            return f"{slot('count')}::bigint"
        type_: CatalogType = result_type(self._scope, argument)
        # An average's digits depend on the sum's scale, and a running sum keeps the scale of a deleted value.
        has_fixed_digits = name == "sum" or "(" in type_.sql or self._has_kept_totals
        if not (type_.base in targets.INTEGER_TYPES or (type_.base == "numeric" and has_fixed_digits)):
            return None
        if name == "avg":
            return f"({slot('sum')} / nullif({slot('count')}, 0))"
        return f"(CASE WHEN {slot('count')} > 0 THEN {slot('sum')} END)::{result_type(self._scope, written(whole)).sql}"
