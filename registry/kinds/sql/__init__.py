"""SQL pipelines: their declaration, its compilation to a graph of SELECTs, and the runs that build the tables."""
