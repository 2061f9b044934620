"""The worker process, which takes the leases that beat offers and does their work. Start reading at `worker.py`."""
