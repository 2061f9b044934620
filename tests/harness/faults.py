"""Processes with faults in Rowmill's own code, which no input could cause."""

import sys
from contextlib import contextmanager
from pathlib import Path

FAULTY_ROWMILL = [sys.executable, "-P", str(Path(__file__).with_name("faulty.py"))]


@contextmanager
def fault(site, place, kind, pipeline="any"):
    """Within the block, the site's faulty processes meet this fault. `faulty.py` lists the places and kinds."""
    (site.folder / "next fault").write_text(f"{place},{pipeline},{kind}")
    (site.folder / "next fault").rename(site.folder / "fault")
    try:
        yield
    finally:
        (site.folder / "fault").unlink()
