"""Keeping deployed pipelines in step with their declarations, the catalog and the clock."""
