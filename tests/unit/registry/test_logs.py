"""What a process writes to its log."""

import json
import subprocess
import sys

PROGRAM = """
import logging
from registry import logs
from registry.settings.model import Settings
logs.configure(Settings(), "beat")
for error in SystemExit(), OSError():
    logging.getLogger("library").error("reset failed", exc_info=error)
"""


def test_a_stop_that_interrupts_a_library_is_not_logged_as_an_error():
    log = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    assert [json.loads(line)["exception"] for line in log.splitlines()] == ["OSError"]
