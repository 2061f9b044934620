"""The format of local calls that hold as many rows as fit into a short time."""

from abc import ABC

from registry.plans.plan import Plan
from registry.providers.pricing import Cost
from registry.transforms.per_row.calls import LocalCallFormat


class TimedPackFormat(LocalCallFormat, ABC):
    """Sizes packs by the speed so far, so that fast code pays little for the exchange and no live row waits long."""

    pack_seconds = 0.05
    min_pack_rows, max_pack_rows = 1, 500

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.per_row.outputs)
        # A rate limit permits a call at a time, and a budget must be usable to its last call.
        self.may_pack = not (plan.limits.rate_rpm or (plan.budget and plan.budget.calls is not None))
        self.rows_per_call = self.min_pack_rows if self.may_pack else 1
        self._row_seconds: float | None = None

    def worst(self, body_bytes: int, rows: int) -> Cost:
        """Spend counts each row as a call, so that it does not depend on the size of the packs."""
        return Cost(calls=rows)

    def note_speed(self, row_seconds: float) -> None:
        """Follow slower calls at once, and faster ones by degrees."""
        self._row_seconds = max(row_seconds, 0.7 * (self._row_seconds or 0), 1e-6)
        if self.may_pack:
            rows = int(self.pack_seconds / self._row_seconds)
            self.rows_per_call = max(self.min_pack_rows, min(self.max_pack_rows, rows))
