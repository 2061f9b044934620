"""Commands that start, stop and wait for a pipeline."""

from typing import TYPE_CHECKING, Annotated

import typer

from registry.errors import BadUsage
from registry.operations.overview import overview
from registry.operations.status import status
from rowmill.cli.price_view import confirm_estimate
from rowmill.cli.progress import up_to_date_line, wait_until_current, wait_with_progress
from rowmill.cli.row_options import BatchOption, MaxUsd, Reviewed
from rowmill.cli.session import Adopt, Json, PipelineName, Set, Timeout, Yes, open_gateway, values_of
from rowmill.cli.terminal import report, say

if TYPE_CHECKING:
    from registry.operations.control import Switched

app = typer.Typer()


def _lines(switched: "Switched", if_changed: str, if_not: str) -> list[str]:
    headline = f"{switched.name}: {if_changed if switched.changed else if_not}"
    return [headline, *(f"  {note}" for note in switched.notes)]


def _report(switched: "Switched", json: bool, if_changed: str, if_not: str) -> None:
    report(switched, json, lambda _: say(*_lines(switched, if_changed, if_not)))


@app.command()
def enable(
    name: PipelineName,
    from_now: Annotated[bool, typer.Option("--from-now", help="Skip the rows that exist already.")] = False,
    adopt: Adopt = False,
    batch: BatchOption = False,
    max_usd: MaxUsd = None,
    settings: Set = None,
    generation: Reviewed = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Start a pipeline: load the existing rows, and follow every change."""
    from registry.operations import control
    from registry.operations.estimating import estimate

    with open_gateway() as gateway:
        if not from_now and not gateway.query(status, name).enabled:
            estimated = confirm_estimate(
                lambda: gateway.query(estimate, name, first_load=True, deployed=True), json=json, yes=yes
            )
            generation = generation or estimated
        switched = gateway.command(
            control.enable,
            name,
            from_now=from_now,
            adopt=adopt,
            batch=batch,
            max_usd=max_usd,
            values=values_of(settings),
            generation=generation,
        )
    _report(switched, json, "enabled", "already enabled")


@app.command()
def disable(name: PipelineName, yes: Yes = False, json: Json = False) -> None:
    """Stop a pipeline. Its queued work is kept, and changes are still captured."""
    from registry.operations import control

    with open_gateway() as gateway:
        _report(gateway.command(control.disable, name), json, "disabled", "already disabled")


@app.command()
def resume(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The pipeline.")] = None,
    all_: Annotated[bool, typer.Option("--all", help="Every pipeline.")] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Lift the breaker's pause now, or let a restored copy run."""
    from registry.operations import control

    if (name is not None) == all_:
        raise BadUsage("give either a pipeline's NAME or --all")
    with open_gateway() as gateway:
        if name is not None:
            _report(gateway.command(control.resume, name), json, "resumed", "not paused")
            return
        switched = gateway.command(control.resume_all)
    lines = [
        line
        for result in switched
        if result.changed or result.notes
        for line in _lines(result, "resumed", "not paused")
    ]
    report(switched, json, lambda _: say(*lines or ["No pipeline is paused or held."]))


@app.command()
def scan(
    name: PipelineName,
    wait: Annotated[bool, typer.Option(help="Return when it is done, or at once.")] = True,
    timeout: Timeout = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Process what has arrived, once, even while disabled."""
    from registry.operations import control

    with open_gateway() as gateway:
        switched = gateway.command(control.scan, name)
        if waits := wait and not gateway.query(overview).trouble:
            wait_with_progress(gateway, name, timeout, after_scan=True)
    _report(switched, json, "scanned" if waits else "scan queued", "")


@app.command("wait")
def wait_(name: PipelineName, timeout: Timeout = None, json: Json = False) -> None:
    """Return once every earlier change is written or a dead letter."""
    with open_gateway() as gateway:
        report(wait_until_current(gateway, name, timeout), json, lambda current: say(up_to_date_line(current)))
