"""The limits that hold a call back: the fleet-wide rate limits, and the process's memory for requests."""
