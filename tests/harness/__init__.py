"""Real servers, real processes and a simulated provider, arranged for tests and for the chaos run."""

from tests.harness.pipes import Pipe
from tests.harness.sites import Servers, Site, until

__all__ = ["Pipe", "Servers", "Site", "until"]
