"""Reading and writing CSV, TSV, JSON Lines and Parquet. pyarrow is slow to import, so import these when needed."""
