"""Choosing the source's columns that identify a row or a group."""

from collections.abc import Sequence

from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem
from registry.planning.scope import Scope
from registry.planning.tables import key_part, match_key, source_keys
from registry.plans.joins import KeyPart


def enrichment_key(scope: Scope, declaration: Declaration, own_key: Sequence[str] = ()) -> list[KeyPart]:
    """The key that the source shares with the target: a row's key, or the column that a group trigger names.

    It is empty if there is none. The scope then has the problem. `own_key` is the rest of the target's key.
    """
    group_by = declaration.trigger.group_by
    with scope.checking("trigger", "group_by"):
        candidates = [[scope.own(group_by).name]] if group_by else _candidate_keys(scope, declaration)
        return match_key(scope.catalog, scope.tables, candidates, own_key)
    return []


def row_key(scope: Scope, declaration: Declaration) -> list[KeyPart]:
    """The key of the source's rows, whatever the target is keyed by. It is empty if the scope has a problem with it."""
    with scope.checking():
        names = _candidate_keys(scope, declaration)[0]
        return [key_part(scope.catalog, scope.source.attributes[name], None, scope.tables) for name in names]
    return []


def _candidate_keys(scope: Scope, declaration: Declaration) -> list[list[str]]:
    """The source's unique keys. A view has no index, so its key is declared or is `id`. Raises Invalid."""
    capture, source = declaration.capture, scope.source
    if capture and capture.key:
        try:
            return [[scope.own(name).name for name in capture.key]]
        except ValueError as error:
            raise Invalid([Problem(("capture", "key"), str(error))]) from None
    if capture and not source.indexes:
        if "id" in source.attributes:
            return [["id"]]
        raise Invalid([Problem(("capture",), f"needs key: the columns that tell the rows of {source.name} apart")])
    return source_keys(source)
