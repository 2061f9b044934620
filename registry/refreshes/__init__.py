"""SQL enrichments and rollups. They go from the log, or a range of keys, to the target inside PostgreSQL."""
