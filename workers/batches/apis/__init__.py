"""Providers' batch APIs, behind one face."""

from registry.providers.dialects import endpoint
from registry.settings.model import Provider
from workers.batches.apis.anthropic import Anthropic
from workers.batches.apis.api import BatchApi
from workers.batches.apis.openai import OpenAI


def batch_api(provider: Provider) -> BatchApi:
    if provider.api == "anthropic":
        return Anthropic(provider, f"{endpoint(provider, '')}/batches")
    return OpenAI(provider, provider.base_url)
