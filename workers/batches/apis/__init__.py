"""Providers' batch APIs, behind one face."""

from registry.providers.dialects import endpoint
from registry.settings.model import Provider
from workers.batches.apis.anthropic import Anthropic
from workers.batches.apis.openai import OpenAI
from workers.batches.client import BatchApi


def batch_api(provider: Provider) -> BatchApi:
    if provider.api == "anthropic":
        return Anthropic(provider, f"{endpoint(provider, '')}/batches")
    return OpenAI(provider, provider.base_url)
