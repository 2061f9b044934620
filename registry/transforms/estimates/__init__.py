"""The parts of an estimate that all transforms share: counting rows, ranges of figures, and prices."""
