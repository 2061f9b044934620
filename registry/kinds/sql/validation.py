"""Checks a node's rows against its rules, before anything is published."""

from collections.abc import Mapping

from registry.db.names import TableName
from registry.errors import Invalid, Problem, SafeError
from registry.kinds.sql.nodes import Validation
from registry.tables import broken_rules, rule_checks
from registry.tables.broken_rules import BrokenRule
from registry.tables.rule_checks import RuleCheck
from registry.tables.workspace import Staged, Workspace


def rule_check(space: Workspace, validation: Validation, table: str, relations: Mapping[TableName, str]) -> RuleCheck:
    """Prepare the check of a table's rows. `relations` stand for the other tables that the rules name."""
    checked = dict.fromkeys(validation.own_names, space.view_of(f"TABLE {table}"))
    return RuleCheck(space, validation.rules, validation.parse, {**relations, **checked})


def require_valid_rules(
    space: Workspace, validation: Validation, staged: Staged, relations: Mapping[TableName, str]
) -> None:
    """Have PostgreSQL check the rules' names and types, given a staged table without rows. Raises Invalid."""
    if missing := rule_checks.missing_columns(validation.rules, list(staged.columns)):
        raise failure(validation, missing)
    rule_check(space, validation, staged.table, relations).counts()


def failure(validation: Validation, broken: list[BrokenRule]) -> Invalid:
    faults = broken_rules.summary(broken)
    invalid = Invalid([Problem(validation.at, faults)])
    # This lets a notification name the rules.
    invalid.__cause__ = SafeError(faults)
    return invalid
