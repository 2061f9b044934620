"""The `rowmill` command. It only translates: every rule lives in `registry.operations`.

A command imports only its own module of this package. Imports inside functions, here and in `rowmill.launch.roles`,
also keep commands quick to start. They defer what is slow to load, such as the SQL parser, Rich, Celery and the web
server. None of them hides a cycle.
"""

import gc
import logging
import sys


def main() -> None:
    # Imports make many objects and no garbage. Looking through them for cycles, also at the exit, would take a
    # quarter of a short command's time.
    gc.disable()
    from registry.errors import BadUsage
    from rowmill.cli.commands import application
    from rowmill.cli.terminal import tell
    from rowmill.gateway import failures

    app = application(next(iter(sys.argv[1:]), None))
    gc.freeze()
    # Many commands import more once they run.
    gc.set_threshold(50_000)
    gc.enable()
    # Operations write log events for the fleet. Commands print their own messages instead.
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        app(prog_name="rowmill")
    except failures.EXPECTED as error:
        tell(f"error: {failures.describe(error)[1].message}")
        sys.exit(2 if isinstance(error, BadUsage) else 1)
    finally:
        gc.freeze()
