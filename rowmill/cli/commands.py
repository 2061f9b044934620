"""Where each command is defined, so that running one need not import the others."""

from importlib import import_module
from typing import Annotated

import typer

# Each `module.variable` of this package that holds commands, with their names.
COMMANDS = {
    "project.app": ["init", "schema"],
    "fleet.app": ["demo", "up", "worker", "beat", "serve", "mcp", "migrate", "doctor", "health", "uninstall", "url"],
    "declarations.app": [
        "check",
        "diff",
        "apply",
        "save",
        "deploy",
        "rollback",
        "history",
        "show",
        "template",
        "list",
        "delete",
    ],
    "control.app": ["enable", "disable", "resume", "scan", "wait"],
    "status.app": ["status"],
    "reports.app": ["spend", "audit", "preview", "verify"],
    "review.app": ["explain", "redo", "correct", "corrections"],
    "evaluations.app": ["eval", "evals"],
    "erase.app": ["erase"],
    "costs.app": ["estimate", "try"],
    "search.app": ["search"],
    "files.app": ["load", "export"],
    "runs.start": ["run"],
}
# Each command that has subcommands, and the `module.variable` that holds those.
GROUPS = {
    "runs": "runs.app",
    "datasets": "datasets.app",
    "dlq": "dead_letters.app",
    "backfill": "backfills.app",
    "groups": "groups.app",
    "rows": "rows.app",
    "models": "models.app",
    "notifications": "notifications.app",
    "token": "tokens.app",
    "answers": "costs.answers",
}


def application(command: str | None = None) -> typer.Typer:
    """The command line. Given a known command, it has only that module's. Help and typos need them all."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False, rich_markup_mode=None)
    app.callback()(_root)
    is_known = command in GROUPS or any(command in names for names in COMMANDS.values())
    for place, names in COMMANDS.items():
        if command in names or not is_known:
            app.add_typer(defined_at(place))
    for name, place in GROUPS.items():
        if command == name or not is_known:
            app.add_typer(defined_at(place), name=name)
    return app


def defined_at(place: str) -> typer.Typer:
    module, variable = place.split(".")
    commands: typer.Typer = getattr(import_module(f"{__package__}.{module}"), variable)
    return commands


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rowmill {version('rowmill')}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Keeps derived PostgreSQL tables current. Start with `rowmill demo` or `rowmill init`."""
