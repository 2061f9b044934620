"""The base of the steps that run code which the operator trusts, in a separate process that is no security boundary."""

from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from registry.db.database import Transaction
from registry.db.retries import restarts_after_giving_way
from registry.db.spool import Spool
from registry.declarations.workflows import Word
from registry.errors import Location, SafeError
from registry.files import writing
from registry.files.formats import FileOptions
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Rows, Step
from registry.settings.model import Settings
from registry.subprocesses.temporary import temporary_folder

if TYPE_CHECKING:
    from registry.subprocesses.child import Program

Code = Annotated[str, Field(max_length=200_000)]

_OUTPUT = "output.jsonl"
_LOGGED_LINES = 100


def require_trusted(code: str, settings: Settings) -> None:
    if (digest := sha256(code.encode()).hexdigest()) not in settings.trusted_code:
        raise SafeError(f"this code is not trusted; to run it, add {digest} to the setting trusted_code")


class CodeStep(Step):
    """Passes rows to the code, and takes rows from it, as files of JSON Lines."""

    # The code is called once with all rows of each input, and returns or yields rows.
    inputs: dict[Word, Rows] = Field(default_factory=dict)
    # In place of `inputs`: it is called for each of these rows, as in a pipeline, and its result is added to the row.
    input: Rows | None = None

    gives_rows: ClassVar = True

    @model_validator(mode="after")
    def _has_one_kind_of_input(self) -> Self:
        if self.input and self.inputs:
            raise ValueError("takes input, for a call for each row, or inputs, for one call, but not both")
        return self

    @property
    def subject(self) -> str:
        """What messages call the thing that runs."""
        return "code"

    def require_trust(self, settings: Settings) -> None:
        """Raise RowmillError unless the settings permit this step's code."""
        raise NotImplementedError

    def program(
        self, context: StepContext, output: Path, inputs: list[str], row_types: dict[str, str] | None
    ) -> "Program":
        """The program that writes `output`. The folder of that file holds `NAME.input` for each of the `inputs`.

        `row_types` are the types of the only input's columns, if the code is to be called for each row.
        """
        raise NotImplementedError

    def input_references(self) -> dict[Location, str]:
        if self.input:
            return {("input",): self.input}
        return {("inputs", name): rows for name, rows in self.inputs.items()}

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        self.require_trust(settings)

    def run(self, context: StepContext) -> None:
        from registry.files.reading import FileReader

        self.require_trust(context.settings)
        if context.note.get("began"):
            raise SafeError("it was cut off, and code is never run a second time")
        with temporary_folder() as folder, TemporaryFile(prefix="rowmill-") as file:
            (output := Path(folder, _OUTPUT)).touch()
            inputs, row_types = {"rows": self.input} if self.input else self.inputs, None
            with context.working() as space:
                for argument, rows in inputs.items():
                    staged = context.staged(space, rows)
                    row_types = staged.columns if self.input else None
                    with Path(folder, f"{argument}.input").open("wb") as lines:
                        writing.write(space.tx, staged.table, staged.columns, "jsonl", lines)
            program = self.program(context, output, list(inputs), row_types)
            context.note["began"] = True
            context.checkpoint()
            self._execute(context, program)
            if not (size := output.stat().st_size):
                return context.done(message="it gave no rows")
            spool, count = FileReader(output, "its output", FileOptions("jsonl")).spool(file)
            context.limiter.spend(count, size)
            return _store(context, spool)

    def _execute(self, context: StepContext, program: "Program") -> None:
        from registry.subprocesses.child import SubprocessFailed
        from registry.subprocesses.pool import run_once

        failure = None
        try:
            output = run_once(program, b"", context.settings.max_run_seconds, context.limiter.interruptible).output
        except SubprocessFailed as error:
            output, failure = error.detail, error
        context.limiter.check()
        lines = output.splitlines()[-_LOGGED_LINES:]
        for line in lines:
            context.log(line)
        if failure:
            raise SafeError(f"the {self.subject} failed", lines[-1] if lines else str(failure))


@restarts_after_giving_way
def _store(context: StepContext, spool: Spool) -> None:
    """Store the output. Only this part is repeated after giving way to DDL, because the code must not run twice."""
    with context.working() as space:
        context.done(space.tx, data=context.dataset(space, f"TABLE {space.load(spool).table}"))
