"""`rowmill search`."""

from typing import Annotated

import typer

from rowmill.cli.session import Json, PipelineName, open_gateway
from rowmill.cli.terminal import listing, report, shortened

app = typer.Typer()

_SHOWN_CHARACTERS = 200


@app.command()
def search(
    name: PipelineName,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to look for.")],
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The number of passages.")] = 10,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Only rows of the source that meet this SQL condition.")
    ] = None,
    json: Json = False,
) -> None:
    """Find the passages of an embedding pipeline that are nearest in meaning to a text."""
    from registry.operations import searching

    def for_people(matches: list[searching.Match]) -> None:
        rows = [(f"{match.distance:.3f}", str(match.key), match.position, _start(match.passage)) for match in matches]
        listing(["distance", "key", "position", "passage"], rows, "No passages.")

    with open_gateway() as gateway:
        report(gateway.query(searching.search, name, text, limit=limit, where=where), json, for_people)


def _start(passage: str) -> str:
    return shortened(" ".join(passage.split()), _SHOWN_CHARACTERS)
