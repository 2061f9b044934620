"""A Python function for each row. `handler.py` runs in the subprocesses, and nothing else imports users' code."""
