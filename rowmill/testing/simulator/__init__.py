"""A simulated model provider, served over real HTTP to the demo, the tests and the benchmarks.

A call's *subject* is its last user message. A *pack* is a call that asks about several rows at once.
"""

from rowmill.testing.simulator.client import Simulator, running

__all__ = ["Simulator", "running"]
