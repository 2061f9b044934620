"""Check rows against rules, and pass them on unchanged."""

from typing import ClassVar

from registry.declarations.rules import DATA, Rules
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import RowsStep
from registry.runs.states import RunState
from registry.runs.steps import BROKEN_RULES
from registry.tables import broken_rules, workspace
from registry.tables.rule_checks import RuleCheck


class Validate(Rules, RowsStep):
    gives_rows: ClassVar = True
    figures: ClassVar = (BROKEN_RULES,)

    def gives_only_input_rows(self) -> bool:
        return True

    def run(self, context: StepContext) -> None:
        data = context.rows(self.input)
        reads = [table for table in context.select(self.count_query).tables if table != DATA]
        with workspace.opened(context.db, context.limiter, reads) as space:
            view = space.expose(data.table)
            columns = list(space.described(view, data.rows).columns)
            broken = RuleCheck(space, self, context.select, {DATA: view}).broken_rules(columns)
        if broken:
            context.note[BROKEN_RULES] = broken
            context.checkpoint()
        state: RunState = "succeeded" if not broken else "failed" if self.on_failure == "fail" else "with_warnings"
        faults = broken_rules.summary(broken) or None
        context.done(state=state, message=faults, safe_message=faults, data=data, rows_read=0, broken_rules=len(broken))
