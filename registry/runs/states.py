"""The states that runs and their steps share."""

from typing import Literal

from registry.db.statements import storable

RunState = Literal["queued", "running", "succeeded", "with_warnings", "gated", "failed", "skipped", "cancelled"]
UNFINISHED: tuple[RunState, ...] = ("queued", "running")
SUCCESSFUL: tuple[RunState, ...] = ("succeeded", "with_warnings")
# A gated run has done its work too, although it has withheld what depended on a quality gate.
COMPLETE: tuple[RunState, ...] = (*SUCCESSFUL, "gated")

MAX_MESSAGE_CHARACTERS = 4000


def clean_message(text: str) -> str:
    """Cut a message or a log line to its limit, and remove the NUL characters that PostgreSQL cannot store."""
    return storable(text, MAX_MESSAGE_CHARACTERS, nul="")
