"""Run Python code that the operator trusts, in a separate process. That process is not a security boundary."""

import os
import signal
import sys
from hashlib import sha256
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Annotated, ClassVar

from pydantic import Field

from registry.db.database import Transaction
from registry.db.retries import restarts_after_giving_way
from registry.db.spool import Spool
from registry.declarations.workflows import Word
from registry.errors import Location, RowmillError
from registry.files import writing
from registry.files.formats import FileOptions
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Rows, Step
from registry.settings.model import Settings

_HOST = Path(__file__).parents[1] / "python_host.py"
_LOGGED_LINES, _LOGGED_BYTES = 100, 20_000


class Python(Step):
    code: Annotated[str, Field(max_length=200_000)]
    # The code's function `main` gets each input as an iterator of dicts, and returns or yields dicts.
    inputs: dict[Word, Rows] = Field(default_factory=dict)

    gives_rows: ClassVar = True

    def input_references(self) -> dict[Location, str]:
        return {("inputs", name): rows for name, rows in self.inputs.items()}

    def _require_trust(self, settings: Settings) -> None:
        if (digest := sha256(self.code.encode()).hexdigest()) not in settings.trusted_code:
            raise RowmillError(f"this code is not trusted; to run it, add {digest} to the setting trusted_code")

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        self._require_trust(settings)

    def run(self, context: StepContext) -> None:
        from registry.files.reading import FileReader

        self._require_trust(context.settings)
        if context.note.get("began"):
            raise RowmillError("it was cut off, and code is never run a second time")
        with TemporaryDirectory(prefix="rowmill-") as name, TemporaryFile(prefix="rowmill-") as file:
            folder = Path(name)
            (folder / "code.py").write_text(self.code, "utf-8")
            with context.working() as space:
                for argument, rows in self.inputs.items():
                    staged = context.staged(space, rows)
                    with (folder / f"{argument}.input").open("wb") as lines:
                        writing.write(space.tx, staged.table, staged.columns, "jsonl", lines)
            context.note["began"] = True
            context.checkpoint()
            self._execute(context, folder)
            if not (size := (folder / "output.jsonl").stat().st_size):
                return context.done(message="it gave no rows")
            spool, count = FileReader(folder / "output.jsonl", "its output", FileOptions("jsonl")).spool(file)
            context.limiter.spend(count, size)
            return _store(context, spool)

    def _execute(self, context: StepContext, folder: Path) -> None:
        limits = context.settings.max_code_bytes, context.limiter.bytes_left
        command = [sys.executable, "-I", "-u", "-X", "utf8", str(_HOST), *map(str, limits), *self.inputs]
        with (
            TemporaryFile() as output,
            Popen(
                command, stdin=PIPE, stdout=output, stderr=STDOUT, cwd=folder, env={}, start_new_session=True
            ) as process,
        ):
            with context.limiter.interruptible(lambda: os.killpg(process.pid, signal.SIGKILL)):
                process.wait()
            context.limiter.check()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _LOGGED_BYTES))
            lines = output.read().decode(errors="replace").splitlines()[-_LOGGED_LINES:]
        for line in lines:
            context.log(line)
        if process.returncode:
            raise RowmillError(f"the code failed: {lines[-1] if lines else f'exit status {process.returncode}'}")


@restarts_after_giving_way
def _store(context: StepContext, spool: Spool) -> None:
    """Store the output. Only this part is repeated after giving way to DDL, because the code must not run twice."""
    with context.working() as space:
        context.done(space.tx, data=context.dataset(space, f"TABLE {space.load(spool).table}"))
