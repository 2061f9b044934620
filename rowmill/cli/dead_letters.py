"""`rowmill dlq`."""

from collections.abc import Callable
from typing import Annotated

import msgspec
import typer

from registry.errors import counted
from registry.operations import dead_letters
from registry.operations.arguments import MAX_ID
from registry.operations.dead_letters import (
    DeadLetterEntry,
    DeadLetterFilter,
    DeadLetterPath,
    Discarded,
    Requeued,
    RetryScope,
    ShownLetters,
)
from registry.queue.outcomes import Stage
from rowmill.cli.paging import report_page
from rowmill.cli.session import Json, PipelineName, Yes, open_gateway
from rowmill.cli.terminal import confirm, listing, report, say, show_facts, would_ask

app = typer.Typer(no_args_is_help=True, help="List, requeue and discard dead letters: rows that failed.")

All = Annotated[bool, typer.Option("--all", help="Every dead letter. It takes no filter.")]
Ids = Annotated[list[int] | None, typer.Option("--id", min=1, max=MAX_ID, help="A dead letter's id. Repeatable.")]
ByStage = Annotated[Stage | None, typer.Option(case_sensitive=False, help="Where the row failed.")]
ByScope = Annotated[RetryScope | None, typer.Option(case_sensitive=False, help="With write, a requeue costs no call.")]
ByPath = Annotated[DeadLetterPath | None, typer.Option(case_sensitive=False, help="How the row was queued.")]
ByRun = Annotated[int | None, typer.Option(min=1, max=MAX_ID, metavar="ID", help="The backfill that queued the row.")]
Search = Annotated[str | None, typer.Option(metavar="TEXT", help="Text in the error or the key, in any letter case.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count.")]


@app.command("list")
def list_(
    name: PipelineName,
    everything: All = False,
    ids: Ids = None,
    stage: ByStage = None,
    scope: ByScope = None,
    path: ByPath = None,
    run: ByRun = None,
    search: Search = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The size of a page; --all has no pages.")] = 1000,
    before: Annotated[
        int | None, typer.Option(min=1, max=MAX_ID, metavar="ID", help="The page after this dead letter.")
    ] = None,
    json: Json = False,
) -> None:
    """List dead letters, the newest first."""

    def for_people(letters: list[DeadLetterEntry]) -> None:
        rows = [
            (str(x.id), str(x.key), x.stage, x.scope, x.path, x.failed_at, " ".join(x.error.split())[:200])
            for x in letters
        ]
        listing(["id", "key", "stage", "scope", "path", "failed at", "error"], rows, "No dead letters.")

    selection = DeadLetterFilter(everything, ids or None, stage, scope, path, run, search)
    with open_gateway() as gateway:
        entries = gateway.every(dead_letters.page, name, selection, before=before)
        if everything:
            report(list(entries), json, for_people)
        else:
            report_page(dead_letters.page, entries, limit, json, for_people)


@app.command("show")
def show_(
    name: PipelineName,
    position: Annotated[int | None, typer.Argument(metavar="[ID]", min=1, max=MAX_ID)] = None,
    letter_id: Annotated[int | None, typer.Option("--id", min=1, max=MAX_ID, help="The dead letter's id.")] = None,
    json: Json = False,
) -> None:
    """Show one dead letter, with the model's raw answer."""

    def for_people(letter: DeadLetterEntry) -> None:
        fields = msgspec.structs.asdict(letter) | {"id": str(letter.id), "key": str(letter.key)}
        show_facts((field.replace("_", " "), value) for field, value in fields.items())

    if not (wanted := letter_id or position):
        raise typer.BadParameter("say which letter, with --id")
    with open_gateway() as gateway:
        report(gateway.query(dead_letters.show, name, wanted), json, for_people)


def _changing(operation: Callable[..., Requeued | Discarded], done: str, *, asks: bool) -> Callable[..., None]:
    """Build the command `requeue` or `discard`. Both take the same filters."""

    def command(
        name: PipelineName,
        everything: All = False,
        ids: Ids = None,
        stage: ByStage = None,
        scope: ByScope = None,
        path: ByPath = None,
        run: ByRun = None,
        search: Search = None,
        dry_run: DryRun = False,
        yes: Yes = False,
        json: Json = False,
    ) -> None:
        selection = DeadLetterFilter(everything, ids or None, stage, scope, path, run, search)
        selection.require_choice()
        with open_gateway() as gateway:
            shown = ShownLetters()
            if asks and not dry_run and would_ask(yes):
                found = gateway.command(operation, name, selection, dry_run=True)
                shown = ShownLetters(found.as_of, getattr(found, done))
                confirm(f"Give up {counted(getattr(found, done), 'failed row')}?", yes)
            changed = gateway.command(operation, name, selection, shown, dry_run=dry_run)
        line = f"{name}: {counted(getattr(changed, done), 'dead letter')} {'would be ' if dry_run else ''}{done}"
        report(changed, json, lambda _: say(line))

    return command


app.command("requeue", help="Try rows again, as they are now and under the deployed declaration.")(
    _changing(dead_letters.requeue, "requeued", asks=False)
)
app.command("discard", help="Give rows up until they change or a backfill covers them.")(
    _changing(dead_letters.discard, "discarded", asks=True)
)
