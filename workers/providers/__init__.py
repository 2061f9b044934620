"""Talking to model providers, and telling whose fault a failure is."""
