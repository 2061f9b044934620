"""The chat transform: building a model's requests from rows, and turning its answers into column values."""
