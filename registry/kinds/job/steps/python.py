"""Run Python code, or a function of a listed package."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.json import encode
from pydantic import model_validator

from registry.declarations.texts import Function
from registry.errors import Invalid, Problem, RowmillError
from registry.kinds.job.code_step import Code, CodeStep, require_trusted
from registry.kinds.job.context import StepContext
from registry.settings.model import Settings

if TYPE_CHECKING:
    from registry.subprocesses.child import Program


class Python(CodeStep):
    # The function, or the code's `main`, gets each input as an iterator of dicts, and returns or yields dicts.
    code: Code | None = None
    function: Function | None = None

    @model_validator(mode="after")
    def _has_one_thing_to_run(self) -> Self:
        if (self.code is None) == (self.function is None):
            raise ValueError("needs either code or function")
        return self

    @property
    def subject(self) -> str:
        return "function" if self.function else "code"

    def require_trust(self, settings: Settings) -> None:
        from registry.transforms.python import checking

        if self.function is None:
            require_trusted(self.code or "", settings)
            return
        try:
            checking.check(self.function, settings.python_packages, None if self.input else self.inputs)
        except RowmillError as error:
            raise Invalid([Problem(("function",), str(error))]) from None

    def program(
        self, context: StepContext, output: Path, inputs: list[str], row_types: dict[str, str] | None
    ) -> "Program":
        from registry.kinds.job.python_handler import Options
        from registry.subprocesses.child import Program

        settings, max_bytes = context.settings, context.limiter.bytes_left
        output.with_name("code.py").write_text(self.code or "", "utf-8")
        return Program(
            "registry.kinds.job.python_handler:build",
            encode(Options(str(output), self.function, settings.python_packages, inputs, row_types, max_bytes)),
            settings.max_code_bytes,
            inherits_environment=bool(self.function),
        )
