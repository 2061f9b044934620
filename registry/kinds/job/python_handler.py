"""Running a job's Python code or function over files of rows, inside a subprocess."""

import asyncio
import inspect
import json
import os
import resource
import runpy
import traceback
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

import msgspec
from msgspec import Struct

from registry.errors import RowmillError
from registry.subprocesses.host import Refusal
from registry.transforms.python import checking, loading, values


class Options(Struct, frozen=True):
    # Its folder holds `NAME.input` for each input and, without a function, `code.py`.
    output: str
    function: str | None
    packages: list[str]
    inputs: list[str]
    # The types of the only input's columns, if the function is to be called for each of its rows.
    row_types: dict[str, str] | None
    max_file_bytes: int


def build(options_json: bytes) -> Callable[[bytes], bytes]:
    options = msgspec.json.decode(options_json, type=Options)

    def handle(_: bytes) -> bytes:
        try:
            _run(options)
        except (Refusal, RowmillError, SystemExit) as error:
            if not isinstance(error, SystemExit) or error.code:
                print(error)
                os._exit(1)
        except BaseException:
            # The step's log then has the traceback in its place among what the code printed.
            traceback.print_exc()
            os._exit(1)
        return b""

    return handle


def _run(options: Options) -> None:
    folder = Path(options.output).parent
    resource.setrlimit(resource.RLIMIT_FSIZE, (options.max_file_bytes, options.max_file_bytes))
    if options.function:
        function = loading.load(options.function, options.packages)
    else:
        os.chdir(folder)
        if not (main := runpy.run_path("code.py").get("main")):
            raise Refusal("the code should define a function main")
        function = main
    paths = {name: folder / f"{name}.input" for name in options.inputs}
    with Path(options.output).open("w", encoding="utf-8") as file, asyncio.Runner() as runner:

        def call(**arguments: Any) -> Any:
            result = function(**arguments)
            return runner.run(result) if inspect.iscoroutine(result) else result

        if options.row_types is not None:
            (path,) = paths.values()
            rows: Any = _with_results(call, inspect.signature(function), path, options.row_types)
        else:
            rows = call(**{name: _rows(path) for name, path in paths.items()})
        if inspect.isasyncgen(rows):
            runner.run(_write_async(rows, file))
        else:
            file.writelines(f"{_encoded(row)}\n" for row in rows or ())


async def _write_async(rows: Any, file: TextIO) -> None:
    async for row in rows:
        file.write(f"{_encoded(row)}\n")


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        for line in file:
            yield json.loads(line, parse_float=Decimal)


def _with_results(
    call: Callable[..., Any], signature: inspect.Signature, path: Path, types: dict[str, str]
) -> Iterator[dict[str, Any]]:
    """Yield each row with the function's result added. The function gets the columns that its parameters name."""
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    wanted = {name: type_ for name, type_ in types.items() if takes_all or name in signature.parameters}
    checking.check_arguments("the function", signature, wanted)
    read_arguments = values.ArgumentReader(wanted)
    with path.open("rb") as file:
        for line in file:
            yield json.loads(line, parse_float=Decimal) | values.result_fields(call(**read_arguments(line)))


def _encoded(value: Any) -> str:
    """Encode a value as JSON. The json module cannot write a Decimal with all of its digits."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(str(name))}:{_encoded(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_encoded, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, default=str, allow_nan=False)
