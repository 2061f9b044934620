"""Providers' batch APIs, behind one face."""

from registry.prompts.dialects import endpoint
from registry.settings import Provider
from workers.providers.batches.anthropic import Anthropic
from workers.providers.batches.api import BatchApi
from workers.providers.batches.openai import OpenAI


def batch_api(provider: Provider) -> BatchApi:
    if provider.api == "anthropic":
        return Anthropic(provider, f"{endpoint(provider, '')}/batches")
    return OpenAI(provider, provider.base_url)
