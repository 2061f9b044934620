"""Pipelines whose grain is a group of rows: when a group is ready, and which of its rows are used."""
