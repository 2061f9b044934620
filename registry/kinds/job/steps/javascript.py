"""Run JavaScript code that the operator trusts, with the worker's Node.js."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.json import encode

from registry.errors import RowmillError
from registry.kinds.job.code_step import Code, CodeStep, require_trusted
from registry.kinds.job.context import StepContext
from registry.settings.model import Settings

if TYPE_CHECKING:
    from registry.subprocesses.child import Program


class JavaScript(CodeStep):
    code: Code

    def require_trust(self, settings: Settings) -> None:
        require_trusted(self.code, settings)

    def program(
        self, context: StepContext, output: Path, inputs: list[str], row_types: dict[str, str] | None
    ) -> "Program":
        from registry.kinds.job import javascript_handler
        from registry.subprocesses.child import Program

        if not (node := shutil.which("node")):
            raise RowmillError("this worker has no node on its PATH; install Node.js 18 or later on every worker")
        memory_bytes = context.settings.max_code_bytes
        options = javascript_handler.Options(
            node, self.code, str(output), inputs, row_types is not None, context.limiter.bytes_left, memory_bytes
        )
        return Program(
            f"{javascript_handler.__name__}:build", encode(options), memory_bytes, inherits_environment=False
        )
