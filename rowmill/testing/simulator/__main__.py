"""The simulator's process: python -m rowmill.testing.simulator."""

import argparse
import asyncio
import gc
import os
import resource
import signal
import socket
import sys
from contextlib import suppress

import uvloop

from rowmill.testing.simulator.models import Models
from rowmill.testing.simulator.routes import SimulatorRoutes
from rowmill.testing.simulator.wire import HttpConnection

_HOST = "127.0.0.1"
_BACKLOG = 8192
_PARENT_POLL_SECONDS = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m rowmill.testing.simulator",
        description="Simulates model providers. Prints its address, and stops when its parent process exits.",
    )
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--latency-ms", type=float, default=0, metavar="MEAN", help="mean time to a reply")
    parser.add_argument("--sigma", type=float, default=0, help="spread of the log-normal latency; 0 makes it fixed")
    parser.add_argument("--seed", type=int, default=0, help="seeds latencies and the rules' shares, not the answers")
    options = parser.parse_args()
    if not (options.latency_ms >= 0 and options.sigma >= 0):
        parser.error("--latency-ms and --sigma must be zero or more")

    _allow_many_connections()
    try:
        listener = socket.create_server((_HOST, options.port), backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        sys.exit(f"cannot listen on port {options.port}: {error}")
    # Thousands of waiting calls make frequent collections costly, and they leave almost no cycles.
    gc.freeze()
    gc.set_threshold(50_000)
    uvloop.run(_serve(listener, Models(options.latency_ms, options.sigma, options.seed)))


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet refuses a soft one above its own maximum.
    for wanted in (65_536, 10_240) if hard == resource.RLIM_INFINITY else (hard,):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return


async def _serve(listener: socket.socket, models: Models) -> None:
    loop = asyncio.get_running_loop()
    parent = os.getppid()
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    routes = SimulatorRoutes(models, loop)
    server = await loop.create_server(lambda: HttpConnection(routes.serve), sock=listener, backlog=_BACKLOG)
    print(f"http://{_HOST}:{listener.getsockname()[1]}", flush=True)
    # Polled, because PR_SET_PDEATHSIG is Linux only and fires when the starting thread ends.
    while not stopping.is_set() and os.getppid() == parent:
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), _PARENT_POLL_SECONDS)
    server.close()


if __name__ == "__main__":
    main()
