"""Running code in subprocesses with limits on time and memory. `pool.py` is the entry point."""
