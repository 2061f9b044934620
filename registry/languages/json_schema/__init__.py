"""JSON Schema as declarations use it: checking a schema, restating it for a provider, and validating values by it."""
