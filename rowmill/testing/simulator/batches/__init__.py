"""The providers' batch endpoints."""

from rowmill.testing.simulator.batches.anthropic import AnthropicBatches
from rowmill.testing.simulator.batches.files import Files
from rowmill.testing.simulator.batches.openai import OpenAIBatches

__all__ = ["AnthropicBatches", "Files", "OpenAIBatches"]
