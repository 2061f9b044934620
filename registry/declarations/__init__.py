"""The typed model of what users declare, with the checks that need no database."""
