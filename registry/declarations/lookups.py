"""The `lookups` field: related tables, each of which has at most one row for a row of the source."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from registry.declarations.texts import Column, Reference, Table
from registry.errors import Problem
from registry.validation import Document, contradictions

MAX_LOOKUPS = 16
# SQL folds an unquoted name to lower case, so with capitals a prompt and a filter would spell the name differently.
_NAME = re.compile(r"[a-z][a-z0-9_]{0,29}")


class LookupDeclaration(Document):
    """One looked-up table. Without `on`, it is joined by the one foreign key between it and the source."""

    table: Table
    # From each column of the table's unique key to the column that gives its value.
    on: Annotated[dict[Column, Reference], Field(max_length=32)] | None = None


def _check_names(lookups: dict[str, LookupDeclaration]) -> dict[str, LookupDeclaration]:
    fault = "should be named with up to 30 lower-case letters, digits or _, starting with a letter"
    contradictions([Problem((name,), fault) for name in lookups if not _NAME.fullmatch(name)])
    return lookups


Lookups = Annotated[dict[str, LookupDeclaration], Field(max_length=MAX_LOOKUPS), AfterValidator(_check_names)]
