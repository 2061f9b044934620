"""Running workers and beat, as `celery -A` would, but with a clear message for a set-up that cannot work."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from registry import logs
from registry.broker import celery_config
from registry.broker.watchdog import servers_answer
from registry.db.database import Database
from registry.settings.model import Settings
from registry.state.installation import require_current
from registry.state.processes import on_this_host
from rowmill.launch.processes import Supervisor

ROWMILL = [sys.executable, "-m", "rowmill"]
ONE_WORKER = [*ROWMILL, "worker", "--processes", "1"]
BEAT = [*ROWMILL, "beat"]
# The time that a stopping worker gets to write its results, after `shutdown_seconds` to finish its calls.
LAST_WRITES_SECONDS = 10
# A process that hangs gets this long to notice it and exit by itself, which leaves its stacks in the log.
_OWN_EXIT_SECONDS = 3


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def require_servers(settings: Settings) -> None:
    with Database(settings) as db:
        require_current(db)
    celery_config.ping(settings)


def reporting_pids(db: Database) -> set[int]:
    """Return the pids of this host's workers and beats that have sent a recent heartbeat."""
    with db.transaction() as tx:
        return {process.pid for role in ("worker", "beat") for process in on_this_host(tx, role)}


def fleet_supervisor(
    settings: Settings,
    commands: Mapping[str, Sequence[str]],
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
) -> Supervisor:
    return Supervisor(
        commands,
        env,
        log,
        grace_seconds=settings.shutdown_seconds + LAST_WRITES_SECONDS,
        hang_seconds=settings.hang_seconds + _OWN_EXIT_SECONDS,
        servers_answer=partial(servers_answer, settings),
    )


def work(settings: Settings, processes: int | None) -> None:
    """Run one worker in this process, or supervise several. By default there is one for each core."""
    require_servers(settings)
    if (count := processes or cores()) > 1:
        logs.configure(settings, "supervisor")
        commands = {f"worker {number + 1}": ONE_WORKER for number in range(count)}
        with fleet_supervisor(settings, commands) as supervisor:
            supervisor.watch()
        return

    from celery.exceptions import SecurityWarning

    from workers.celery import app

    # Celery's warning is about pickled messages, and these workers accept only JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    app.worker_main(["--quiet", "worker", "--without-mingle", "--without-gossip", "--without-heartbeat"])


def beat(settings: Settings) -> None:
    require_servers(settings)

    from beat.celery import app

    app.start(["--quiet", "beat"])
