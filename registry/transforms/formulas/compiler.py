"""Compiling a SQL enrichment: one expression for each column."""

from registry.db.statements import quoted
from registry.declarations.outputs import OutputDeclaration
from registry.languages.sql.expressions import parse_expression, written
from registry.planning import targets
from registry.planning.expressions import aggregates_in, bind, checked_type, result_type
from registry.planning.scope import Scope
from registry.plans.formulas import Formula
from registry.plans.joins import KeyPart
from registry.plans.members import MemberSelection
from registry.plans.recipes import Formulas


def compile_formulas(
    scope: Scope, outputs: list[OutputDeclaration], key: list[KeyPart], members: MemberSelection | None
) -> Formulas:
    """Compile each output's expression. If `members` is given, the expressions are over a whole group."""
    formulas = []
    for position, output in enumerate(outputs):
        with scope.checking("transform", "outputs", position):
            if output.expression and key:
                formulas.append(_formula(scope, output, output.expression, key, is_grouped=members is not None))
    return Formulas(formulas, members)


def _formula(scope: Scope, output: OutputDeclaration, text: str, key: list[KeyPart], *, is_grouped: bool) -> Formula:
    tree = bind(parse_expression(text), scope)
    if not is_grouped and aggregates_in(tree, scope):
        raise ValueError("holds an aggregate, which needs a group trigger or kind: aggregate")
    sql, tail = f"({written(tree)})", f"GROUP BY s.{quoted(key[0].source)}" if is_grouped else ""
    natural = checked_type(scope, sql, tail)
    targets.require_writable(scope, key, output.column)
    if "type" in output.model_fields_set:
        wanted = targets.output_type(scope, key, output)
        type_ = targets.existing_type(scope, output.column) or scope.catalog.stored(wanted)
    else:
        wanted = type_ = targets.derived_type(scope, output.column, natural)
    sql, is_narrowed = targets.assignable(sql, natural, wanted), targets.narrows(natural, wanted)
    if wanted.plain != type_.plain:
        # The declared type is the application's, and the column holds its text.
        sql, natural = f"{sql}::{type_.sql}", wanted
    result_type(scope, sql, tail)
    return Formula(output.column, type_.sql, sql, natural.sql, is_narrowed)
