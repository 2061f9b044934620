"""Runs of SQL pipelines and jobs: their queue and states, their limits, and what their steps store."""
