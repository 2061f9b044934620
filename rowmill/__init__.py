"""The doors: command line, HTTP, embedded servers and the demo."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rowmill.client import ApiError, Client

__all__ = ["ApiError", "Client"]


def __getattr__(name: str) -> Any:
    """The client is imported on first use, since no command on a database needs it."""
    if name not in __all__:
        raise AttributeError(f"module 'rowmill' has no attribute {name!r}")
    from rowmill import client

    return getattr(client, name)
