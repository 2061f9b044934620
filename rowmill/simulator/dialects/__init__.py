"""Each provider's own shapes for requests, replies and errors."""

from rowmill.simulator.dialects.anthropic import Anthropic
from rowmill.simulator.dialects.dialect import Dialect, Stop
from rowmill.simulator.dialects.openai import Azure, OpenAI

__all__ = ["Anthropic", "Azure", "Dialect", "OpenAI", "Stop"]
