"""The road from the change log to the target: marks, walks, leases, chunks and their settlement."""
