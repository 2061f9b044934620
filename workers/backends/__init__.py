"""Where a model request goes. So far the only backend is a provider's HTTP API."""
