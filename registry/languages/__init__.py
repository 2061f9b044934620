"""Parsers for the small languages in a declaration: cron, durations, days, JSONata, placeholders, YAML and SQL."""
