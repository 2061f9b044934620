"""The options that select the rows of a backfill or an estimate, and limit the cost."""

from typing import Annotated

import typer

from registry.languages.days import parse_day
from registry.operations.arguments import MAX_GENERATION, RowSelection
from rowmill.cli.session import refuse_nan

First = Annotated[str | None, typer.Option("--from", metavar="DAY", help="The first UTC day.")]
Last = Annotated[str | None, typer.Option("--to", metavar="DAY", help="The last UTC day, which is included.")]
Everything = Annotated[bool, typer.Option("--all", help="Every row.")]
Stale = Annotated[bool, typer.Option("--stale", help="Only rows that an earlier declaration wrote.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Ask again even where the same request has an answer.")]
Limit = Annotated[int | None, typer.Option(min=1, max=10**12, metavar="N", help="Only the newest N rows still to do.")]
BatchOption = Annotated[
    bool, typer.Option("--batch", help="Send history through the provider's batch API, at its discount.")
]
Keys = Annotated[list[str] | None, typer.Option("--key", metavar="KEY", help="Take this row. It may be repeated.")]
Where = Annotated[str | None, typer.Option(metavar="CONDITION", help="Only rows that meet this SQL condition.")]
Random = Annotated[bool, typer.Option("--random", help="Take random rows, and not the newest.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Another seed draws other random rows.")]
Reviewed = Annotated[
    int | None, typer.Option(min=1, max=MAX_GENERATION, metavar="G", help="Refuse if it would be another generation.")
]
MaxUsd = Annotated[
    float | None,
    typer.Option(min=0, max=10**9, metavar="N", callback=refuse_nan, help="Refuse if it may cost more dollars."),
]


def rows_of(
    first: str | None, last: str | None, everything: bool, stale: bool, force: bool, limit: int | None
) -> RowSelection:
    first_day, last_day = (None if day is None else parse_day(day) for day in (first, last))
    return RowSelection(first_day, last_day, everything, stale, force, limit)
