"""Testing your own pipelines against a real fleet and a simulated model provider. See docs/testing.md.

`rowmill.testing.plugin` offers these classes as pytest fixtures. Nothing else in this package needs pytest.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rowmill.testing.fleet import SimulatedFleet
    from rowmill.testing.model import RecordedCall, SimulatedModel
    from rowmill.testing.servers import TemporaryServers

__all__ = ["RecordedCall", "SimulatedFleet", "SimulatedModel", "TemporaryServers"]

_MODULES = {
    "RecordedCall": "model",
    "SimulatedFleet": "fleet",
    "SimulatedModel": "model",
    "TemporaryServers": "servers",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the simulator's own process starts without loading the rest of Rowmill."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
