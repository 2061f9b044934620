"""Each provider's own shapes for requests, replies and errors."""

from rowmill.testing.simulator.dialects.anthropic import Anthropic
from rowmill.testing.simulator.dialects.dialect import Dialect, Stop
from rowmill.testing.simulator.dialects.openai import Azure, OpenAI

__all__ = ["Anthropic", "Azure", "Dialect", "OpenAI", "Stop"]
