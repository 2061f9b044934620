"""Leased work that blocks and runs on threads: scans, refreshes of SQL transforms, and runs."""
