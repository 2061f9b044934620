"""`rowmill load` and `rowmill export`."""

import sys
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from registry.errors import counted
from registry.files.formats import Century, DayOrder, DecimalMark, FileOptions, Format
from rowmill.cli.session import Json, Yes, actor, database
from rowmill.cli.terminal import listing, report, say, tell

app = typer.Typer()

FileArgument = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV, Excel (.xlsx), JSON, JSON Lines or Parquet.")
]
ByFormat = Annotated[Format | None, typer.Option("--format", case_sensitive=False, help="If its name does not tell.")]


@app.command()
def load(
    file: FileArgument,
    table: Annotated[str, typer.Option(metavar="T", help="The table to make.")],
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="By default id, which is added if need be.")
    ] = None,
    mode: Annotated[
        Literal["append", "merge", "overwrite"] | None, typer.Option(help="For a table that exists.")
    ] = None,
    format_: ByFormat = None,
    encoding: Annotated[str, typer.Option(help="Such as cp1252. A byte-order mark overrides it.")] = "utf-8",
    dates: Annotated[DayOrder | None, typer.Option(case_sensitive=False, help="What 01/02/2025 means.")] = None,
    decimal: Annotated[DecimalMark | None, typer.Option(case_sensitive=False, help="What 1,234 means.")] = None,
    century: Annotated[Century | None, typer.Option(case_sensitive=False, help="What 3/14/65 means.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="For a workbook with several sheets.")] = None,
    separator: Annotated[str | None, typer.Option(metavar="CHARACTER", help="Such as ';' or tab.")] = None,
    quotes: Annotated[
        bool | None, typer.Option("--quotes/--no-quotes", help="Whether double quotes enclose values.")
    ] = None,
    header: Annotated[bool, typer.Option("--header/--no-header", help="Whether a row names the columns.")] = True,
    skip_rows: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The number of rows above the header.")
    ] = None,
    keep_footer: Annotated[bool, typer.Option("--keep-footer", help="Load a last row of totals as data.")] = False,
    keep_apostrophes: Annotated[
        bool, typer.Option("--keep-apostrophes", help="Keep the apostrophe of a text such as '=1+1 in CSV.")
    ] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Load a file into a table, all rows or none."""
    from registry.operations import loading

    interval = 1 if sys.stderr.isatty() else 5
    due = time.monotonic() + interval

    def progress(rows: int, share: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + interval
            tell(f"{file}: {f'{rows:,} rows' if rows else 'judging its types'}, {share:.0%}")

    def for_people(loaded: loading.Loaded) -> None:
        say(
            f"{loaded.table}: {counted(loaded.rows)} loaded",
            *(f"left out as a title: {line:.100}" for line in loaded.title),
            *(f"left out as a footer, which --keep-footer loads: {line:.100}" for line in loaded.footer),
            *(
                f"the heading {heading!r:.100} is the column {name}"
                for name, heading in loaded.repeated_headings.items()
            ),
        )
        note = "key, added" if loaded.key_added else "key"
        listing(
            ["column", "type", ""],
            [(name, type_, note if name in loaded.key else "") for name, type_ in loaded.columns.items()],
            "",
        )

    options = FileOptions(
        format_,
        encoding,
        dates,
        decimal,
        century,
        sheet,
        separator,
        quotes,
        header,
        skip_rows,
        keep_footer,
        keep_apostrophes,
    )
    columns = [name.strip() for each in key or () for name in each.split(",")]
    with database() as db:
        report(
            loading.load(db, actor(), file, table, options, key=columns, mode=mode, progress=progress),
            json,
            for_people,
        )


@app.command()
def export(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A table or a view.")],
    file: FileArgument,
    with_source: Annotated[
        bool, typer.Option("--with-source", help="Put a target's rows beside their source's.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    format_: ByFormat = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Write a table to a file."""
    from registry.operations import exporting

    with database() as db:
        done = exporting.export(db, table, file, format_=format_, overwrite=overwrite, with_source=with_source)
    report(done, json, lambda _: say(f"{done.file}: {counted(done.rows)}"))
