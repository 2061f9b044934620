"""`rowmill rows`."""

import shlex
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from registry.errors import counted
from rowmill.cli.session import Json, PipelineName, open_gateway
from rowmill.cli.terminal import listing, report, say, shortened, tell

if TYPE_CHECKING:
    from registry.operations.row_counts import RowCounts
    from registry.operations.row_pages import RowPage
    from registry.operations.target_rows import TargetRow

app = typer.Typer(no_args_is_help=True, help="Search, filter and count the rows of a target.")

Search = Annotated[str | None, typer.Option(metavar="TEXT", help="Text in the key, an output or the source row.")]
Filters = Annotated[
    list[str] | None,
    typer.Option("--filter", metavar="TEST", help="Such as sentiment=negative or 'score>=0.5'. It may be repeated."),
]
Mark = Annotated[
    Literal["stale", "failed", "corrected", "needs_review", "fallback", "student"] | None,
    typer.Option(case_sensitive=False, help="Only rows with this mark."),
]
Thorough = Annotated[bool, typer.Option("--thorough", help="Take up to a minute to go through a large target.")]

_SHOWN_CHARACTERS = 60


@app.command("list")
def list_(
    name: PipelineName,
    search: Search = None,
    filters: Filters = None,
    mark: Mark = None,
    sort: Annotated[str | None, typer.Option(metavar="COLUMN", help="An output or _written_at, not the key.")] = None,
    ascending: Annotated[bool, typer.Option("--ascending", help="The lowest value first.")] = False,
    after: Annotated[str | None, typer.Option(metavar="POSITION", help="The page after this position.")] = None,
    before: Annotated[str | None, typer.Option(metavar="POSITION", help="The page before this position.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=500, help="The size of a page.")] = 50,
    thorough: Thorough = False,
    json: Json = False,
) -> None:
    """List a target's rows beside their source values, the highest key first."""
    from registry.operations import row_pages
    from registry.operations.row_filters import RowFilter

    with open_gateway() as gateway:
        page = gateway.query(
            row_pages.find,
            name,
            RowFilter(search, filters, mark),
            sort=sort,
            ascending=ascending,
            after=after,
            before=before,
            limit=limit,
            thorough=thorough,
        )
    report(page, json, _show_page)
    if page.cut_short_after:
        tell(f"The search stopped after {counted(page.cut_short_after)}. More may match; --thorough searches longer.")
    if page.sorted_among:
        tell(f"Only the {counted(page.sorted_among)} with the highest keys were sorted; --thorough sorts all.")
    for option, position, which in ("before", page.previous, "previous"), ("after", page.next, "next"):
        if position:
            tell(f"Give --{option} {shlex.quote(position)} for the {which} page.")


@app.command()
def count(
    name: PipelineName,
    search: Search = None,
    filters: Filters = None,
    mark: Mark = None,
    thorough: Thorough = False,
    json: Json = False,
) -> None:
    """Count rows, with the distribution of their labels and the totals of their numbers."""
    from registry.operations import row_counts
    from registry.operations.row_filters import RowFilter

    with open_gateway() as gateway:
        counts = gateway.query(row_counts.count, name, RowFilter(search, filters, mark), thorough=thorough)
    report(counts, json, _show_counts)


@app.command()
def members(
    name: PipelineName,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The group's value of group_by.")],
    limit: Annotated[int, typer.Option(min=1, max=2000, help="The newest members to show.")] = 200,
    json: Json = False,
) -> None:
    """Show the members of one group, such as the messages of a conversation."""
    from registry.operations import browsing

    with open_gateway() as gateway:
        group = gateway.query(browsing.members, name, key, limit)
    report(group, json, lambda _: say(*(": ".join(filter(None, member.values())) for member in group.members)))
    if group.total > len(group.members):
        tell(f"These are the newest {len(group.members):,} of {group.total:,} members.")


def _brief(text: str | None) -> str | None:
    return text and shortened(text, _SHOWN_CHARACTERS)


def _marks(row: "TargetRow") -> str:
    marks = [
        f"stale ({row.stale_reason})" if row.is_stale else None,
        "corrected" if row.corrected else None,
        "needs review" if row.needs_review else None,
        row.answered_by,
    ]
    return ", ".join(filter(None, marks))


def _show_page(page: "RowPage") -> None:
    keys = [column.name for column in page.columns if column.is_key]
    outputs = [column.name for column in page.columns if not column.is_key]
    lines = []
    for row in page.rows:
        texts = [*(row.source[name] for name in page.inputs), *row.target.values()]
        lines.append([*row.key.values(), *map(_brief, texts), _marks(row)])
    listing([*keys, *page.inputs, *outputs, "marks"], lines, "No rows.")


def _show_counts(counts: "RowCounts") -> None:
    if counts.sample_rows is None:
        say(counted(counts.rows))
    else:
        say(f"about {counted(counts.rows)}, judging by a sample of {counts.sample_rows:,}; --thorough counts all")
    for column, labels in counts.labels.items():
        if labels:
            say("")
            lines = [(each.label, each.rows, f"{each.rows / counts.rows:.1%}") for each in labels]
            listing([column, "rows", "share"], lines, "")
    for column, total in counts.numbers.items():
        if total.sum is not None:
            say("", f"{column}: sum {total.sum:,.10g}, mean {total.mean:,.6g}")
