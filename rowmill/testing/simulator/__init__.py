"""A stand-in for model providers, served over real HTTP to the demo, the tests and the benchmarks."""

from rowmill.testing.simulator.client import Simulator, running

__all__ = ["Simulator", "running"]
