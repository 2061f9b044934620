"""What processes cost: time, CPU and memory."""

import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from bench.stage import require


def peak_megabytes(pid):
    """The kernel's own high-water mark, since sampling would miss a short peak."""
    require(sys.platform == "linux", "peak memory is read from /proc, which only Linux has")
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def cpu_seconds(pid):
    """Of a process and its descendants, those that have exited included."""
    process = psutil.Process(pid)
    while True:
        # A child that is reaped during the reading would be counted twice or not at all.
        with suppress(psutil.NoSuchProcess):
            reaped = _reaped(process)
            total = sum(sum(each.cpu_times()[:4]) for each in [process, *process.children(recursive=True)])
            if reaped == _reaped(process):
                return total
        if not process.is_running():
            raise psutil.NoSuchProcess(pid)


def _reaped(process):
    times = process.cpu_times()
    return times.children_user + times.children_system


class CpuMeter:
    """CPU seconds since it was made, for named groups of process ids."""

    def __init__(self, **groups):
        self._groups = groups
        self._before = self._totals()

    def read(self):
        return {name: total - self._before[name] for name, total in self._totals().items()}

    def _totals(self):
        return {name: sum(map(cpu_seconds, pids)) for name, pids in self._groups.items()}
