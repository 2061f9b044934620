"""Estimating what a backfill would cost, without calling a model."""
