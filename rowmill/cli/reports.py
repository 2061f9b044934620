"""Commands that report: `spend`, `audit`, `preview` and `verify`."""

from itertools import islice
from typing import Annotated

import msgspec
import typer

from registry.db.statements import as_json
from registry.errors import counted
from registry.kinds.outlines import REMOTE_ROWS
from registry.operations import audit_trail, spend
from registry.operations.listing import summary
from registry.providers.pricing import format_dollars
from registry.transforms.per_row.inputs import as_text
from rowmill.cli.row_options import Keys, Random, Seed, Where
from rowmill.cli.session import AnyName, Json, PipelineName, Set, open_gateway, values_of
from rowmill.cli.terminal import cell, listing, report, say, show, table

app = typer.Typer()


@app.command("spend")
def spend_(
    name: AnyName = None,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="By default this month, in UTC.")] = None,
    json: Json = False,
) -> None:
    """Report calls, tokens and dollars by day, pipeline and model."""

    def for_people(lines: list[spend.SpendLine]) -> None:
        counts = [
            (
                line.calls,
                line.failed_calls,
                line.input_tokens,
                line.cached_tokens,
                line.output_tokens,
                line.reasoning_tokens,
            )
            for line in lines
        ]
        rows = [
            (x.day, x.pipeline, x.model, *count, format_dollars(x.usd)) for x, count in zip(lines, counts, strict=True)
        ]
        total = ("total", "", "", *map(sum, zip(*counts, strict=True)), format_dollars(sum(line.usd for line in lines)))
        headers = ["day", "pipeline", "model", "calls", "failed", "input", "cached", "output", "reasoning", "usd"]
        listing(headers, rows and [*rows, total], "Nothing was spent in that month.")

    with open_gateway() as gateway:
        report(gateway.query(spend.report, month, name), json, for_people)


@app.command("audit")
def audit_(
    name: AnyName = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The newest entries to show.")] = 100,
    json: Json = False,
) -> None:
    """Show who changed what, the newest first."""

    def for_people(entries: list[audit_trail.AuditEntry]) -> None:
        rows = [(entry.at, entry.actor, entry.pipeline, entry.action, entry.details or "") for entry in entries]
        listing(["at", "actor", "pipeline", "action", "details"], rows, "Nothing has been changed yet.")

    with open_gateway() as gateway:
        report(list(islice(gateway.every(audit_trail.trail, name), limit)), json, for_people)


@app.command("preview")
def preview_(
    name: PipelineName,
    only: Annotated[
        str | None, typer.Option("--only", "--stage", "--file", help="One table, stage or file of a SQL pipeline.")
    ] = None,
    settings: Set = None,
    key: Keys = None,
    where: Where = None,
    random: Random = False,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Show what the working version would send or make, on real rows. It writes nothing and calls no model."""
    from registry.operations import drafting
    from registry.operations.preview import Preview, preview
    from registry.operations.row_choices import RowChoice

    def for_people(result: Preview) -> None:
        say(f"{result.name}, generation {result.generation}", "")
        for sample in result.tables or ():
            say(
                f"{sample.name} ({sample.type})"
                + (f", from the first {REMOTE_ROWS} rows of each connection's" if sample.is_partial else "")
            )
            show(table(list(sample.columns), sample.rows))
            say("")
        if result.tables is not None:
            return
        show(table(["column", "role", "type", "description"], map(msgspec.structs.astuple, result.columns)))
        if names := [column.name for column in result.columns if result.rows and column.name in result.rows[0]]:
            say("")
            show(table(names, [[as_text(row.get(name)) for name in names] for row in result.rows]))
        if result.groups is not None:
            say(f"{len(result.rows):,} of {counted(result.groups, 'group')}")
        if result.statement:
            say("", result.statement)
        if result.request:
            say("", f"POST {result.url} (at most {result.max_output_tokens:,} output tokens for each answer)")
            say(msgspec.json.format(as_json(result.request)))
        if result.next_firings:
            say("", f"Next firings: {', '.join(map(cell, result.next_firings))}")
        if result.notes:
            say("", *(f"{note.severity}: {note.title}. {note.message}" for note in result.notes))

    with open_gateway() as gateway:
        if only or settings:
            tables = gateway.query(drafting.sample, name, only=only, values=values_of(settings))
            result = Preview(name, gateway.query(summary, name).working_generation, [], [], [], [], tables=tables)
        else:
            result = gateway.query(preview, name, RowChoice(key, where, random, seed))
    report(result, json, for_people)


@app.command("verify")
def verify_(
    name: PipelineName,
    repair: Annotated[bool, typer.Option("--repair", help="Have the fleet put the differences right.")] = False,
    json: Json = False,
) -> None:
    """Compare a target with a recomputation. It calls no model, and exits 1 if they differ."""
    from registry.operations.verify import Verification, verify

    def for_people(result: Verification) -> None:
        counts = f": {result.missing:,} missing, {result.extra:,} extra, {result.different:,} different"
        say(f"{name}: {counted(result.differences, 'difference')}" + (counts if result.differences else ""))
        say(*(f"  {example.kind}: {as_json(example.key)}" for example in result.examples))
        if result.repaired:
            say(f"They are marked; `rowmill wait {name}` returns when they are put right.")

    with open_gateway() as gateway:
        verdict = gateway.command(verify, name, repair=repair)
    report(verdict, json, for_people)
    if verdict.differences and not repair:
        raise typer.Exit(1)
