"""Rowmill's interfaces: the command line, HTTP API, client, console, MCP server, launchers, demo and test tools.

These packages only translate. Every rule lives in `registry.operations`.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rowmill.client import ApiError, Client

__all__ = ["ApiError", "Client"]


def __getattr__(name: str) -> Any:
    """Import the client on first use, since commands that work on the database do not need it."""
    if name not in __all__:
        raise AttributeError(f"module 'rowmill' has no attribute {name!r}")
    from rowmill import client

    return getattr(client, name)
