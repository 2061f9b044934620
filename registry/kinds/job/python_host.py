"""The program that runs a job's Python code. It is started by its path, and imports nothing of Rowmill."""

import json
import os
import resource
import runpy
import signal
import sys
import threading
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any


def _rows(name: str) -> Iterator[dict[str, Any]]:
    with Path(f"{name}.input").open(encoding="utf-8") as file:
        for line in file:
            yield json.loads(line, parse_float=Decimal)


def _encoded(value: Any) -> str:
    """Encode a value as JSON. The json module cannot write a Decimal with all of its digits."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(str(name))}:{_encoded(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_encoded, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, default=str, allow_nan=False)


def _exit_with_worker(worker_pipe: int) -> None:
    """Kill this process group when the worker's end of the pipe closes."""
    os.read(worker_pipe, 1)
    os.killpg(0, signal.SIGKILL)


def main(memory: str, size: str, *inputs: str) -> None:
    threading.Thread(target=_exit_with_worker, args=[os.dup(0)], daemon=True).start()
    sys.stdin = Path(os.devnull).open()  # noqa: SIM115
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(size), int(size)))
    resource.setrlimit(resource.RLIMIT_DATA, (int(memory), int(memory)))
    function = runpy.run_path("code.py").get("main") or sys.exit("the code should define a function main")
    with Path("output.jsonl").open("w", encoding="utf-8") as file:
        for row in function(**{name: _rows(name) for name in inputs}) or ():
            file.write(_encoded(row) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
