"""History that goes through a provider's batch API, at its discount."""
