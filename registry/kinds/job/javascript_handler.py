"""Starting Node.js from a subprocess, whose limits, output and process group it inherits."""

import json
import os
import resource
import subprocess
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

_RUNNER = Path(__file__).with_name("javascript_runner.mjs")
# The code need not export its function.
_EXPORT = '\n;export const rowmillMain = typeof main === "function" ? main : undefined;\n'
# The rest of the memory is for Node.js itself, and for buffers.
_HEAP_SHARE = 0.7


class Options(Struct, frozen=True):
    node: str
    code: str
    # Its folder holds `NAME.input` for each input.
    output: str
    inputs: list[str]
    # Whether the code is called for each row of the only input.
    is_per_row: bool
    max_file_bytes: int
    memory_bytes: int


def build(options_json: bytes) -> Callable[[bytes], bytes]:
    options = msgspec.json.decode(options_json, type=Options)

    def handle(_: bytes) -> bytes:
        status = _run(options)
        if status < 0:
            print(f"Node.js crashed, as it does if it needs more than {options.memory_bytes:,} bytes (max_code_bytes)")
        if status:
            os._exit(1)
        return b""

    return handle


def _run(options: Options) -> int:
    folder = Path(options.output).parent
    (folder / "code.mjs").write_text(options.code + _EXPORT, "utf-8")
    resource.setrlimit(resource.RLIMIT_FSIZE, (options.max_file_bytes, options.max_file_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    heap = f"--max-old-space-size={int(options.memory_bytes * _HEAP_SHARE) >> 20}"
    task = json.dumps({"output": options.output, "inputs": options.inputs, "isPerRow": options.is_per_row})
    # Without TZ, dates would depend on each worker's zone.
    return subprocess.run([options.node, heap, _RUNNER, task], cwd=folder, env={"TZ": "UTC"}, check=False).returncode
