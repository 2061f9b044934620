"""Compiling a declaration, against the live catalog, into the plan that beat and workers run."""
