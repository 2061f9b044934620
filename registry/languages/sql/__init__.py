"""Parsing the SQL that users write. Nothing here runs a statement."""
