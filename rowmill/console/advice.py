"""Rewording the fixes in Rowmill's messages for the console.

A message names its fix in one notation: a command as `rowmill enable NAME`, and an option as --adopt. Messages are also
stored, as the reason for a hold or the failure of a run, long before anybody knows where they will be read. So the
console translates when it shows them. A test requires an entry here for every command and option that a message names.
"""

import re
from typing import Any

from msgspec import Struct, structs

from rowmill.gateway.failures import Failure

# The control or the page that does what each command does. `{of}` names the pipeline, if the command does.
PLACES = {
    "apply": "“Save” and “Deploy”",
    "backfill cancel": "“Cancel backfill”{of}",
    "backfill list": "“Backfill”{of}",
    "backfill pause": "“Pause” under “Backfill”{of}",
    "backfill resume": "“Resume” under “Backfill”{of}",
    "backfill start": "“Backfill”{of}",
    "corrections": "the Rows tab{of}",
    "datasets delete": "“Delete” on the Datasets page",
    "datasets unpin": "“Unpin” on the Datasets page",
    "deploy": "“Deploy”{of}",
    "disable": "“Disable pipeline”{of}",
    "dlq list": "the Runtime tab{of}",
    "dlq requeue": "“Retry” on the Runtime tab{of}",
    "doctor": "“Check the set-up” on the Fleet page",
    "enable": "“Enable pipeline”{of}",
    "eval": "the Evaluations tab{of}",
    "explain": "the row's explanation",
    "groups list": "the Groups tab{of}",
    "groups show": "the Groups tab{of}",
    "history": "the Audit tab{of}",
    "list": "the Pipelines page",
    "models approve": "“Approve” on the Models page",
    "notifications test": "“Send a test” on the Fleet page",
    "preview": "the Preview tab{of}",
    "redo": "“Redo”",
    "resume --all": "“Resume all” on the Fleet page",
    "resume": "“Resume”{of}",
    "run": "“Run”{of}",
    "runs list": "the Runs page",
    "runs show": "the Runs page",
    "scan": "“Process changes now”{of}",
    "show": "the Properties tab{of}",
    "status": "the Runtime tab{of}",
    "token revoke": "“Revoke” on the Tokens page",
    "try": "“Try” on the Preview tab{of}",
    "verify": "“Verify”{of}",
    "wait": "the Runtime tab{of} to see it catch up",
}
# These need the installation's machines, or files on the user's. They stay commands, without their options.
SERVER_COMMANDS = ("beat", "load", "migrate", "token create", "up", "worker")

# What each option is called in the console. `{value}` is the option's value, for those that say it.
OPTIONS = {
    "adopt": "“Adopt”",
    "against": "another version",
    "all": "“All”",
    "allow-delete": "“Allow deletes”",
    "batch": "the batch API",
    "from": "“From”",
    "from-now": "“Skip the rows that exist already”",
    "full-refresh": "“Full refresh”",
    "id": "the row",
    "key": "a key",
    "limit": "a limit on rows",
    "max-usd": "the dollar limit {value}",
    "min-accuracy": "a least accuracy",
    "queues": "the queue {value}",
    "random": "a random choice",
    "search": "the search",
    "set": "a run value",
    "stage": "a stage",
    "stale": "the stale rows",
    "to": "“To”",
    "truth": "true values",
    "where": "a condition",
}

_COMMAND = re.compile(r"(?P<verb>\b[Rr]un )?`rowmill (?P<words>[^`]+)`")
_OPTION = re.compile(
    rf"(?P<verb>\badd )?(?<![\w-])--(?P<name>{'|'.join(OPTIONS)})(?![\w-])"
    r"(?: (?P<value>\S*=[A-Z]+|[A-Z]+\b|[\d.]*\d\b|(?<=--queues )\w+))?"
)


def command_named(words: str) -> str | None:
    """Return the known command with which these words begin."""
    return next((name for name in (*PLACES, *SERVER_COMMANDS) if f"{words} ".startswith(f"{name} ")), None)


def _option(found: re.Match[str]) -> str:
    value = found["value"] or ""
    label = OPTIONS[found["name"]].format(value="" if value.isupper() else value).strip()
    return f"tick {label}" if found["verb"] else label


def _command(found: re.Match[str]) -> str:
    if (name := command_named(found["words"])) is None:
        return found[0]
    arguments = found["words"].removeprefix(name)
    options = " and ".join(map(_option, _OPTION.finditer(arguments)))
    options = options and f" with {options}"
    if name in SERVER_COMMANDS:
        return f"{found['verb'] or ''}`rowmill {name}`{options}"
    pipeline = re.match(r" (\w\S*)", arguments)
    place = PLACES[name].format(of=f" of {pipeline[1]}" if pipeline else "")
    verb = {"run ": "use ", "Run ": "Use "}.get(found["verb"], "")
    return f"{verb}{place}{options}"


def reworded(message: object) -> str:
    """Return a message with controls and pages in place of its commands and options. None gives no text."""
    return _OPTION.sub(_option, _COMMAND.sub(_command, str(message or "")))


def reworded_failure(failure: Failure) -> Failure:
    problems = [structs.replace(problem, message=reworded(problem.message)) for problem in failure.problems]
    return Failure(failure.code, reworded(failure.message), problems)


def with_reworded_notes(result: Any) -> Any:
    """Reword the `notes` of an operation's result. Its other members may hold users' text, and stay as they are."""
    notes = getattr(result, "notes", None) if isinstance(result, Struct) else None
    if notes and all(isinstance(note, str) for note in notes):
        return structs.replace(result, notes=list(map(reworded, notes)))
    return result
