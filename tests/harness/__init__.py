"""Real servers, real processes and a simulated provider, arranged for tests and for the chaos run."""

from tests.harness.flows import Flow, states, step
from tests.harness.outside import Outside
from tests.harness.pipes import Pipe
from tests.harness.sites import Servers, Site
from tests.harness.waits import until

__all__ = ["Flow", "Outside", "Pipe", "Servers", "Site", "states", "step", "until"]
