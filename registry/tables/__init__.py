"""Staging rows in temporary tables, publishing them to users' tables, and the sandbox in which users' SQL runs."""
