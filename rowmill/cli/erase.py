"""`rowmill erase`."""

from typing import TYPE_CHECKING, Annotated

import typer

from rowmill.cli.review import Key
from rowmill.cli.session import Json, open_gateway, refuse_nan
from rowmill.cli.terminal import listing, report, say

if TYPE_CHECKING:
    from registry.erasure.report import Erased

app = typer.Typer()


@app.command()
def erase(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="The table that the row was deleted from.")],
    key: Key,
    timeout: Annotated[
        float,
        typer.Option(min=0, max=600, callback=refuse_nan, help="Seconds to wait for rollups and for calls in flight."),
    ] = 60,
    json: Json = False,
) -> None:
    """Remove at once all that Rowmill derived from or kept of a deleted row."""
    from registry.operations import erasing

    with open_gateway() as gateway:
        report(gateway.command(erasing.erase, table, key, timeout), json, _show)


def _show(erased: "Erased") -> None:
    rows = [(each.pipeline, each.what, each.count) for each in erased.removed]
    empty = "Nothing of this row was found." if erased.pipelines else f"No pipeline reads {erased.table}."
    listing(["pipeline", "removed", "count"], rows, empty)
    for each in erased.remaining:
        say(f"still held by {each.pipeline}: {each.what}" if each.pipeline else f"still held: {each.what}")
    for note in erased.notes:
        say(f"note: {note}")
