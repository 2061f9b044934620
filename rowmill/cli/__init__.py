"""The `rowmill` command. It only translates: every rule lives in `registry.operations`.

Imports inside functions, in this package and in `rowmill.launch.roles`, keep commands quick to start. They defer what
is slow to load, such as the SQL parser, Rich, Celery and the web server. None of them hides a cycle.
"""

import logging
import sys
from typing import Annotated

import typer

from registry.errors import BadUsage
from rowmill.cli import (
    backfills,
    control,
    costs,
    datasets,
    dead_letters,
    declarations,
    erase,
    evaluations,
    files,
    fleet,
    groups,
    models,
    reports,
    review,
    runs,
    search,
    tokens,
)
from rowmill.cli.terminal import tell
from rowmill.gateway import failures

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False, rich_markup_mode=None)
for commands in (fleet, declarations, control, reports, review, evaluations, erase, costs, search, files):
    app.add_typer(commands.app)
app.add_typer(runs.start)
app.add_typer(runs.app, name="runs")
app.add_typer(datasets.app, name="datasets")
app.add_typer(dead_letters.app, name="dlq")
app.add_typer(backfills.app, name="backfill")
app.add_typer(groups.app, name="groups")
app.add_typer(models.app, name="models")
app.add_typer(tokens.app, name="token")
app.add_typer(costs.answers, name="answers")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rowmill {version('rowmill')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Keeps derived PostgreSQL tables current. Start with `rowmill demo`."""


def main() -> None:
    # Operations write log events for the fleet. Commands print their own messages instead.
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        app(prog_name="rowmill")
    except failures.EXPECTED as error:
        tell(f"error: {failures.describe(error)[1].message}")
        sys.exit(2 if isinstance(error, BadUsage) else 1)
