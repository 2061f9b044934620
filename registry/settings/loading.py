"""Finding the settings: in rowmill.toml, in variables, and in the folder of a local stack."""

import json
import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from registry.errors import Invalid, Problem, RowmillError
from registry.settings.model import LOCAL_PROVIDERS, LOCAL_STACK, Settings

_TABLES = ("providers", "connections", "endpoints", "smtp")


def load_settings(*, find_stack: bool = True) -> Settings:
    _refuse_mistyped_variables()
    named = os.environ.get("ROWMILL_CONFIG")
    path = Path(named or "rowmill.toml")
    members = _read_toml(path) if named or path.exists() else {}
    from_variables = {
        name: value
        for name in Settings.model_fields
        if name not in _TABLES and (value := os.environ.get(f"ROWMILL_{name.upper()}"))
    }
    members |= from_variables

    if find_stack and not members.keys() & {"database_url", "redis_url"} and LOCAL_STACK.exists():
        members |= json.loads(LOCAL_STACK.read_bytes())
    if LOCAL_PROVIDERS.exists() and isinstance(declared := members.get("providers", {}), dict):
        members["providers"] = _read_toml(LOCAL_PROVIDERS)["providers"] | declared

    try:
        return Settings.parse(members)
    except Invalid as invalid:
        lines = [
            f"ROWMILL_{str(problem.at[0]).upper()}: {problem.message}"
            if problem.at[0] in from_variables
            else f"{path}: {problem}{_misplaced(problem)}"
            for problem in invalid.problems
        ]
        raise RowmillError("\n".join(lines)) from None


def _refuse_mistyped_variables() -> None:
    """Only a near miss, since Kubernetes and Compose have ROWMILL_ variables of their own."""
    known = [name.upper() for name in Settings.model_fields if name not in _TABLES]
    for variable in sorted(os.environ):
        prefix, _, name = variable.partition("_")
        if prefix == "ROWMILL" and name not in known and (near := get_close_matches(name.upper(), known, 1, 0.9)):
            raise RowmillError(f"{variable}: unknown setting; did you mean ROWMILL_{near[0]}?")


def _misplaced(problem: Problem) -> str:
    is_misplaced = len(problem.at) > 1 and problem.at[-1] in Settings.model_fields
    return " (it belongs above the first [table] of the file)" * (is_misplaced and "unknown" in problem.message)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise RowmillError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise RowmillError(f"{path}: {error}") from None
