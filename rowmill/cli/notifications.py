"""`rowmill notifications`."""

from typing import Annotated

import typer

from registry.operations import notifying
from registry.operations.arguments import MAX_ID
from registry.operations.notifying import Notification
from rowmill.cli.paging import report_page
from rowmill.cli.session import Json, open_gateway
from rowmill.cli.terminal import listing, report, say

app = typer.Typer(no_args_is_help=True, help="The messages that tell people when a pipeline's trouble starts and ends.")


@app.command("list")
def list_(
    failed: Annotated[bool, typer.Option("--failed", help="Only those whose latest attempt failed.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="The most to show.")] = 50,
    before: Annotated[int | None, typer.Option(min=1, max=MAX_ID, help="Only those older than this id.")] = None,
    json: Json = False,
) -> None:
    """List the notifications, the newest first, with what became of each."""

    def for_people(found: list[Notification]) -> None:
        rows = [(n.id, n.created_at, n.recipient, n.title, n.state, n.attempts, n.error) for n in found]
        if_empty = "No notification has failed." if failed else "There have been no notifications."
        listing(["id", "created", "recipient", "message", "state", "attempts", "error"], rows, if_empty)

    with open_gateway() as gateway:
        found = gateway.every(notifying.recent, failed=failed, before=before)
        report_page(notifying.recent, found, limit, json, for_people)


@app.command("test")
def send_test(
    recipient: Annotated[
        str | None, typer.Argument(metavar="[RECIPIENT]", help="An endpoint or an email address. By default, all.")
    ] = None,
    json: Json = False,
) -> None:
    """Have beat send a test message. Exits with 1 if any recipient was not reached."""
    with open_gateway() as gateway:
        sent = gateway.command(notifying.send_test, recipient=recipient)
    report(sent, json, lambda found: say(*(f"{each.recipient}: {each.error or each.state}" for each in found)))
    if any(each.state != "delivered" for each in sent):
        raise typer.Exit(1)
