"""Checks rows against declared rules, for a job's `validate` step and for a SQL pipeline before it publishes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from registry.db.names import TableName
from registry.declarations.rules import RowRule, Rules
from registry.errors import counted, suggest
from registry.languages.sql.selects import Select
from registry.tables.broken_rules import BrokenRule
from registry.tables.workspace import Workspace

MAX_EXAMPLES = 5
_MAX_RULES_WITH_EXAMPLES = 10
_MAX_VALUE_CHARACTERS = 200


def missing_columns(rules: Rules, columns: Sequence[str]) -> list[BrokenRule]:
    return [
        BrokenRule(f"there is no column {column}{suggest(column, columns)}")
        for column in rules.named_columns
        if column not in columns
    ]


@dataclass(frozen=True)
class RuleCheck:
    """The rules of one set of rows. Their SQL is a user's, so it runs in the workspace's sandbox."""

    space: Workspace
    rules: Rules
    # Fills in the placeholders of a SELECT, and parses it.
    parse: Callable[[str], Select]
    # The relations that stand for the names in the rules, including the checked rows under `rules.DATA`.
    relations: Mapping[TableName, str]

    def broken_rules(self, columns: Sequence[str], key: Sequence[str] = ()) -> list[BrokenRule]:
        """Check the rows, which have these columns. An offending row is shown with its key, or its first column."""
        if missing := missing_columns(self.rules, columns):
            return missing
        rows, *counts = self.counts()
        broken: list[BrokenRule] = []
        for rule, count in zip(self.rules.row_rules, counts, strict=True):
            fault = f"{rule.fault} in {counted(count)}"
            if count and len(broken) < _MAX_RULES_WITH_EXAMPLES:
                broken.append(self._with_examples(fault, rule, [*(key or columns[:1]), *rule.mentioned(columns)]))
            elif count:
                broken.append(BrokenRule(fault))
        if rows < self.rules.min_rows:
            broken.append(BrokenRule(f"it has {counted(rows)}, and min_rows is {self.rules.min_rows:,}"))
        return broken

    def counts(self) -> list[int]:
        """The number of all rows, and then of the rows that break each rule, from one pass."""
        with self.space.limiter.uncounted():
            staged = self.space.select(self.parse(self.rules.count_query), self.relations, max_rows=1)
        ((counts,),) = self.space.rows(f"TABLE {staged.table}")
        return list(counts)

    def _with_examples(self, fault: str, rule: RowRule, shown: Sequence[str]) -> BrokenRule:
        with self.space.limiter.uncounted():
            staged = self.space.select(self.parse(rule.rows), self.relations, MAX_EXAMPLES)
        columns = {name: staged.columns[name] for name in shown if name in staged.columns}
        rows = self.space.texts(replace(staged, columns=columns), MAX_EXAMPLES, _MAX_VALUE_CHARACTERS)
        return BrokenRule(fault, list(columns), rows)
