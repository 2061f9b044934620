"""Publishes a SQL pipeline's tables to other databases.

The rows go into a temporary table there, and three statements then make the real table equal to it. `dialect.py`
describes what differs between databases, and `output.py` writes one table.
"""
