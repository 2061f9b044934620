"""Waiting on a condition, never for a fixed time."""

import time


def until(condition, seconds=50, what=None):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"not within {seconds} s: {what() if what else condition}")
        time.sleep(0.03)
    return value
