"""Secrets stay in environment variables, which the settings only name."""

import os

from registry.errors import SafeError


def secret_in(variable: str | None) -> str:
    """The value of an environment variable that the settings name, or an empty text if they name none."""
    if variable and not os.environ.get(variable):
        raise SafeError(f"{variable} is not set in this process")
    return os.environ[variable].strip() if variable else ""
