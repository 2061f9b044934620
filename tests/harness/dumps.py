"""Searching everything that a database holds."""

import subprocess
from pathlib import Path

import psycopg


def tables_holding(url, text):
    """Return the tables in whose part of a full pg_dump the text appears, in any case."""
    with psycopg.connect(url) as connection:
        (folder,) = connection.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'").fetchone()
    dump = subprocess.run([Path(folder) / "pg_dump", url], capture_output=True, text=True, check=True).stdout
    found, table = set(), "the schema"
    for line in dump.splitlines():
        if line.startswith("COPY "):
            table = line.split()[1]
        elif text.lower() in line.lower():
            found.add(table)
    return sorted(found)
