"""The work queue between the change log and the target.

A grain is the key of one target row. A scan or a backfill marks a grain in `pending`. A worker claims it for a chunk,
which moves it to `claims`. Settlement ends the claim: the grain is written, handed back, or becomes a dead letter.
"""
