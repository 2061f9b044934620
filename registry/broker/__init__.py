"""Redis and Celery, which carry offers from beat to the workers, and the watchdog of long-running processes."""
