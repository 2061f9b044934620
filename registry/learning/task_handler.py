"""What the subprocess of a learning step runs first. `task_work` does the work."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import msgspec

from registry.errors import RowmillError
from registry.learning.reporting import Reporter
from registry.learning.tasks import Assignment, LearningTask
from registry.subprocesses.host import Refusal, report_progress

_TRAINING_MODULES = ("registry.learning.training", "sklearn.linear_model")


def limit_process(threads: int, niceness: int) -> None:
    os.nice(niceness)
    # The numerical libraries read these when they are imported. Each of their threads reserves memory, and by default
    # spins while it waits, which would take the cores from the workers.
    os.environ.update(OMP_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS=str(threads), OMP_WAIT_POLICY="PASSIVE")


def build(options: bytes) -> Callable[[bytes], bytes]:
    """Return at once, and import the libraries in the background."""
    assignment = msgspec.json.decode(options, type=Assignment)
    limit_process(assignment.limits.threads, assignment.limits.niceness)
    modules = ["registry.learning.task_work", *(_TRAINING_MODULES if assignment.trains else ())]
    imports = ThreadPoolExecutor(1).map(import_module, modules)

    def handle(body: bytes) -> bytes:
        list(imports)
        from registry.learning.task_work import Work

        reporter = Reporter(lambda progress: report_progress(msgspec.json.encode(progress)))
        try:
            return msgspec.json.encode(Work(assignment, msgspec.json.decode(body, type=LearningTask), reporter).run())
        except RowmillError as error:
            raise Refusal(str(error)) from None

    return handle
