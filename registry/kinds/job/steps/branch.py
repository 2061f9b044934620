"""Send rows down one of two paths: `name.yes` or `name.no`."""

from registry.kinds.job.step import Rows
from registry.kinds.job.steps.check import Check


class Branch(Check):
    input: Rows

    def gives_only_input_rows(self) -> bool:
        return True

    def output_names(self) -> list[str]:
        return [f"{self.name}.yes", f"{self.name}.no"]
