"""Runs `rowmill` with faults that a test switches on by writing the file `fault` in the working folder.

The file holds the name of a place in `PLACES`, the name of the pipeline to strike, and the name of a fault in `FAULTS`.
"""

import functools
import inspect
import pkgutil
import re
import runpy
import threading
from contextlib import suppress
from pathlib import Path

ROW_TEXT = "secret row text"


class Panic(BaseException):
    """What a panic in a Rust library raises is no Exception either."""


def fail_with(error):
    def fault():
        raise error(ROW_TEXT)

    return fault


FAULTS = {
    "error": fail_with(KeyError),
    "panic": fail_with(Panic),
    "exit": fail_with(SystemExit),
    "stop": fail_with(StopIteration),
    "hang": lambda: threading.Event().wait(),
    "hold_the_interpreter": lambda: re.match(r"(a+)+$", "a" * 100 + "b"),
}

# For each place, the function and how its arguments give the pipeline's name.
PLACES = {
    "claiming": ("workers.calls.work:PreparedPipeline.__init__", lambda self, settings, pipeline, *_: pipeline.name),
    "reading": ("workers.calls.prepare:read_rows", lambda db, claimed, _: claimed.chunk.prepared.pipeline.name),
    "deciding": ("registry.transforms.per_row.triage:Triage._decide", lambda self, *_: self._pipeline.name),
    "dispatching": (
        "workers.calls.executor:PipelineExecutor._dispatch",
        lambda self, chunk, *_: chunk.prepared.pipeline.name,
    ),
    "admitting": ("workers.calls.dispatcher:Dispatcher._startable", lambda self: self._prepared.pipeline.name),
    "calling": ("workers.calls.caller:Caller.make", lambda self, call, _: call.chunk.prepared.pipeline.name),
    "parsing": ("registry.transforms.per_row.answers:AnswerReader.read", lambda *_: "any"),
    "writing": ("registry.transforms.per_row.settlement:Settler.settle", lambda self, *_: self._pipeline.name),
    "scanning": ("registry.queue.scans:scan", lambda tx, pipeline, _: pipeline.name),
    "paging": ("registry.queue.backfill_pages:advance", lambda tx, pipeline, *_: pipeline.name),
    "refreshing": ("registry.kinds.follow.refresh:step", lambda db, holder, lease, pipeline: pipeline.name),
    "event loop": ("workers.calls.pool:ExecutorPool.retire_idle", lambda _: "any"),
    "main thread": ("celery.worker.state:maybe_shutdown", lambda: "any"),
    "heartbeat": ("registry.state.processes:ThisProcess.report", lambda *_: "any"),
    "leaving": ("registry.state.processes:ThisProcess.leave", lambda *_: "any"),
    "serving": ("uvicorn:Server.on_tick", lambda *_: "any"),
}


def strike(place, pipeline):
    with suppress(FileNotFoundError):
        *wanted, fault = Path("fault").read_text().split(",")
        if wanted == [place, pipeline]:
            FAULTS[fault]()


def install(place, target, pipeline_of):
    module, _, path = target.partition(":")
    holder, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{holder}" if holder else module)
    original = getattr(owner, name)

    def plain(*arguments, **options):
        strike(place, pipeline_of(*arguments))
        return original(*arguments, **options)

    async def awaitable(*arguments, **options):
        return await plain(*arguments, **options)

    setattr(owner, name, functools.wraps(original)(awaitable if inspect.iscoroutinefunction(original) else plain))


if __name__ == "__main__":
    for place, (target, pipeline_of) in PLACES.items():
        install(place, target, pipeline_of)
    runpy.run_module("rowmill", run_name="__main__")
