"""Removing what Rowmill keeps of deleted rows: at once for `erase`, and after a retention period for all others.

`traces.py` lists the places. A feature that stores anything of a row adds its own removal there.
"""
