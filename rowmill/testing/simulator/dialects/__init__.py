"""Each provider's own shapes for requests, replies and errors."""

from rowmill.testing.simulator.dialects.anthropic import SimulatedAnthropic
from rowmill.testing.simulator.dialects.dialect import SimulatedDialect, StopReason
from rowmill.testing.simulator.dialects.openai import SimulatedAzure, SimulatedOpenAI

__all__ = ["SimulatedAnthropic", "SimulatedAzure", "SimulatedDialect", "SimulatedOpenAI", "StopReason"]
