"""The providers' batch endpoints."""

from rowmill.simulator.batches.anthropic import AnthropicBatches
from rowmill.simulator.batches.files import Files
from rowmill.simulator.batches.openai import OpenAIBatches

__all__ = ["AnthropicBatches", "Files", "OpenAIBatches"]
