"""Reading and writing CSV, TSV, JSON, JSON Lines, Parquet and Excel files.

pyarrow is slow to import, so import `reading` and the modules under it only when a file is read.
"""
