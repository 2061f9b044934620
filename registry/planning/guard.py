"""Refusing an expression whose value could change while its row does not.

An expression's text does not show what it calls: an operator, a cast and `(value).name` all call functions, and a
name may have several overloads. So PostgreSQL parses it into a view, and the functions that it chose are judged by
the volatility in its catalog. Making a view neither plans nor runs the expression, and the view is rolled back.
"""

import re

import psycopg
from msgspec import Struct, structs

from registry.db.errors import server_message
from registry.db.statements import Statements
from registry.planning.dependencies import CatalogObject, called_names
from registry.planning.scope import Scope
from registry.plans.joins import joined_rows

sql = Statements(__file__)

# These are STABLE only because they read session settings, which Rowmill's transactions set to fixed values.
_FORMATTING_FUNCTIONS = frozenset(
    """array_to_json array_to_string concat concat_ws convert_from convert_to format json_build_array json_build_object
    jsonb_build_array jsonb_build_object make_timestamptz to_char to_date to_json to_jsonb to_number
    json_agg jsonb_agg json_object_agg jsonb_object_agg""".split()  # noqa: SIM905
)
# The text of a parse tree escapes spaces in names and gives constants as numbers, so users' text cannot match these.
_FUNCTION_ID = re.compile(r" :(?:funcid|opfuncid|aggfnoid) (\d+)")
_TYPE_ID = re.compile(r" :(?:consttype|resulttype|funcresulttype) (\d+)")
# current_date, current_user and the like.
_SESSION_VALUE = "{SQLVALUEFUNCTION "
_RETURNS_A_SET = re.compile(r" :(?:func|op)retset true")


class _Function(Struct, frozen=True):
    name: str
    volatility: str
    is_built_in: bool
    # The function is STABLE only because it reads a setting such as the time zone. That is assumed of a built-in
    # operator or cast, and of an overload of an immutable built-in function.
    reads_only_settings: bool
    operator: str | None

    @property
    def is_allowed(self) -> bool:
        if self.volatility == "s" and self.is_built_in:
            return self.name in _FORMATTING_FUNCTIONS or (self.reads_only_settings and self.name != "age")
        return self.volatility == "i"


def check_condition(scope: Scope, condition: str) -> None:
    """Raise ValueError if the condition could change while its row does not. Otherwise note what it uses."""
    _check(scope, condition, f"SELECT FROM {_rows(scope)} s WHERE {condition}")


def check_value(scope: Scope, value: str, group_by: str = "") -> None:
    """Raise ValueError if the value could change while its row does not. Otherwise note what it uses."""
    _check(scope, value, f"SELECT ({value}) IS NULL FROM {_rows(scope)} s {group_by}")


def _rows(scope: Scope) -> str:
    """The source and its joined tables without the join conditions, which are Rowmill's SQL and not the user's."""
    return joined_rows(scope.source.name.sql, [structs.replace(join, key=[]) for join in scope.joins])


def _check(scope: Scope, expression: str, query: str) -> None:
    tx, called = scope.catalog.tx, called_names(expression)
    view = f"rowmill.expression_{tx.value('SELECT pg_backend_pid()')}"
    try:
        with tx.connection.transaction(force_rollback=True):
            tx.script(f"CREATE VIEW {view} AS {query}")
            tree = tx.value(sql("parse_tree"), view=view)
            used = tx.all(CatalogObject, sql("objects_used"), view=view)
    except (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError) as error:
        # Correcting the arguments of a function that is refused anyway would not help the user.
        if volatile := tx.value(sql("volatile_name"), names=sorted(called)):
            raise ValueError(_refusal(f"call {volatile}()")) from None
        # This is how PostgreSQL refuses a set in a condition, an aggregate or a CASE.
        is_unsupported = isinstance(error, psycopg.NotSupportedError)
        if is_unsupported and (name := tx.value(sql("set_returning_name"), names=sorted(called))):
            raise ValueError(_refusal_of_a_set(name)) from None
        raise ValueError(server_message(error)) from None

    if _RETURNS_A_SET.search(tree):
        raise ValueError(_refusal_of_a_set(tx.value(sql("set_returning_name"), names=sorted(called))))
    functions = tx.all(_Function, sql("functions"), ids=_FUNCTION_ID.findall(tree))
    if refused := next((function for function in functions if not function.is_allowed), None):
        what = f"use the operator {refused.operator}" if refused.operator else f"call {refused.name}()"
        raise ValueError(_refusal(what))
    if type_ := tx.value(sql("catalog_type"), ids=_TYPE_ID.findall(tree)):
        raise ValueError(f"may not use the type {type_}, whose values come from the catalog and not from a row")
    if _SESSION_VALUE in tree:
        raise ValueError("may not read the clock or the session, which change while the row does not")
    scope.objects.update(used)
    scope.called.update(called)


def _refusal_of_a_set(function: str | None) -> str:
    what = f"calls {function}(), a set-returning function" if function else "uses a set-returning operator"
    return (
        f"{what}, which gives several rows where one value is needed; use a function that returns one value or an"
        " array, or make the rows with a SQL pipeline (kind: sql)"
    )


def _refusal(what: str) -> str:
    return f"may not {what}, whose result can change while the row does not"
