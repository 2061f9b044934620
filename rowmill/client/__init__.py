"""A typed client of the HTTP API. It needs no database login, and imports nothing else of Rowmill."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rowmill.client import models
    from rowmill.client.client import Client
    from rowmill.client.transport import ApiError

__all__ = ["ApiError", "Client", "models"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands can share `paging` without loading httpx."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "models":
        return import_module(f"{__name__}.models")
    return getattr(import_module(f"{__name__}.client"), name)
