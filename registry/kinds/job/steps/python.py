"""Run Python code that the operator trusts, in a separate process. That process is not a security boundary."""

from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Annotated, ClassVar, Self

from msgspec.json import encode
from pydantic import Field, model_validator

from registry.db.database import Transaction
from registry.db.retries import restarts_after_giving_way
from registry.db.spool import Spool
from registry.declarations.texts import Function
from registry.declarations.workflows import Word
from registry.errors import Invalid, Location, Problem, RowmillError
from registry.files import writing
from registry.files.formats import FileOptions
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Rows, Step
from registry.settings.model import Settings

_LOGGED_LINES = 100


class Python(Step):
    code: Annotated[str, Field(max_length=200_000)] | None = None
    function: Function | None = None
    # The function, or the code's `main`, gets each input as an iterator of dicts, and returns or yields dicts.
    inputs: dict[Word, Rows] = Field(default_factory=dict)
    # In place of `inputs`: it is called for each of these rows, as in a pipeline, and its result is added to the row.
    input: Rows | None = None

    gives_rows: ClassVar = True

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.code is None) == (self.function is None):
            raise ValueError("needs either code or function")
        if self.input and self.inputs:
            raise ValueError("takes input, for a call for each row, or inputs, for one call, but not both")
        return self

    def input_references(self) -> dict[Location, str]:
        if self.input:
            return {("input",): self.input}
        return {("inputs", name): rows for name, rows in self.inputs.items()}

    def _require_trust(self, settings: Settings) -> None:
        from registry.transforms.python import checking

        if self.function:
            try:
                checking.check(self.function, settings.python_packages, None if self.input else self.inputs)
            except RowmillError as error:
                raise Invalid([Problem(("function",), str(error))]) from None
        elif (digest := sha256((self.code or "").encode()).hexdigest()) not in settings.trusted_code:
            raise RowmillError(f"this code is not trusted; to run it, add {digest} to the setting trusted_code")

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        self._require_trust(settings)

    def run(self, context: StepContext) -> None:
        from registry.files.reading import FileReader
        from registry.kinds.job.python_handler import OUTPUT, Options

        settings = context.settings
        self._require_trust(settings)
        if context.note.get("began"):
            raise RowmillError("it was cut off, and code is never run a second time")
        with TemporaryDirectory(prefix="rowmill-") as name, TemporaryFile(prefix="rowmill-") as file:
            folder = Path(name)
            (folder / "code.py").write_text(self.code or "", "utf-8")
            (folder / OUTPUT).touch()
            inputs, row_types = {"rows": self.input} if self.input else self.inputs, None
            with context.working() as space:
                for argument, rows in inputs.items():
                    staged = context.staged(space, rows)
                    row_types = staged.columns if self.input else None
                    with (folder / f"{argument}.input").open("wb") as lines:
                        writing.write(space.tx, staged.table, staged.columns, "jsonl", lines)
            context.note["began"] = True
            context.checkpoint()
            packages, max_bytes = settings.python_packages, context.limiter.bytes_left
            self._execute(context, encode(Options(name, self.function, packages, list(inputs), row_types, max_bytes)))
            if not (size := (folder / OUTPUT).stat().st_size):
                return context.done(message="it gave no rows")
            spool, count = FileReader(folder / OUTPUT, "its output", FileOptions("jsonl")).spool(file)
            context.limiter.spend(count, size)
            return _store(context, spool)

    def _execute(self, context: StepContext, options: bytes) -> None:
        from registry.subprocesses.child import Program, SubprocessFailed
        from registry.subprocesses.pool import run_once

        settings, failure = context.settings, None
        program = Program(
            "registry.kinds.job.python_handler:build",
            options,
            settings.max_code_bytes,
            inherits_environment=bool(self.function),
        )
        try:
            output = run_once(program, b"", settings.max_run_seconds, context.limiter.interruptible).output
        except SubprocessFailed as error:
            output, failure = error.detail, error
        context.limiter.check()
        lines = output.splitlines()[-_LOGGED_LINES:]
        for line in lines:
            context.log(line)
        if failure:
            raise RowmillError(
                f"the {'function' if self.function else 'code'} failed: {lines[-1] if lines else failure}"
            )


@restarts_after_giving_way
def _store(context: StepContext, spool: Spool) -> None:
    """Store the output. Only this part is repeated after giving way to DDL, because the code must not run twice."""
    with context.working() as space:
        context.done(space.tx, data=context.dataset(space, f"TABLE {space.load(spool).table}"))
