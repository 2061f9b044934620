"""Benchmarks on real servers with default durability. `python -m bench --help` lists them."""
