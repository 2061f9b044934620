"""Loading the settings from rowmill.toml, environment variables, and the folder of a local stack."""

import json
import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from registry.errors import Invalid, Problem, RowmillError
from registry.settings.model import LOCAL_PROVIDERS, LOCAL_STACK, Settings

_TABLES = ("providers", "connections", "endpoints", "image_encoders", "smtp")


def load_settings(*, find_stack: bool = True) -> Settings:
    """Load the settings. With `find_stack`, a stack in this folder supplies the URLs if neither is set."""
    _refuse_mistyped_variables()
    named = os.environ.get("ROWMILL_CONFIG")
    path = Path(named or "rowmill.toml")
    fields = _read_toml(path) if named or path.exists() else {}
    from_variables = {
        name: value
        for name in Settings.members()
        if name not in _TABLES and (value := os.environ.get(f"ROWMILL_{name.upper()}"))
    }
    fields |= from_variables

    if find_stack and not fields.keys() & {"database_url", "redis_url"} and LOCAL_STACK.exists():
        fields |= json.loads(LOCAL_STACK.read_bytes())
    if LOCAL_PROVIDERS.exists() and isinstance(declared := fields.get("providers", {}), dict):
        fields["providers"] = _read_toml(LOCAL_PROVIDERS)["providers"] | declared

    try:
        return Settings.parse(fields)
    except Invalid as invalid:
        lines = [
            f"ROWMILL_{str(problem.at[0]).upper()}: {problem.message}"
            if problem.at[0] in from_variables
            else f"{path}: {problem}{_placement_hint(problem)}"
            for problem in invalid.problems
        ]
        raise RowmillError("\n".join(lines)) from None


def _refuse_mistyped_variables() -> None:
    """Refuse only near misses of a setting's name, since Kubernetes and Compose set ROWMILL_ variables too."""
    known = [name.upper() for name in Settings.members() if name not in _TABLES]
    for variable in sorted(os.environ):
        prefix, _, name = variable.partition("_")
        if prefix == "ROWMILL" and name not in known and (near := get_close_matches(name.upper(), known, 1, 0.9)):
            raise RowmillError(f"{variable}: unknown setting; did you mean ROWMILL_{near[0]}?")


def _placement_hint(problem: Problem) -> str:
    """In TOML, a top-level setting that is written below a [table] becomes part of that table."""
    is_misplaced = len(problem.at) > 1 and problem.at[-1] in Settings.members()
    if is_misplaced and "unknown" in problem.message:
        return " (it belongs above the first [table] of the file)"
    return ""


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise RowmillError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise RowmillError(f"{path}: {error}") from None
