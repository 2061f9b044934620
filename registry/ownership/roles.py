"""Conditions on PostgreSQL's roles, as pieces for the statements that decide who owns and reads what."""

from registry.db.statements import Statements

sql = Statements(__file__)
