"""The calls of a Python transform: how many rows each holds, and what follows from each row's result."""

from collections.abc import Sequence

import msgspec

from registry.plans.plan import Plan
from registry.plans.recipes import PythonRecipe
from registry.providers.faults import Fault
from registry.providers.pricing import Cost
from registry.providers.replies import Reply
from registry.queue.outcomes import Stage
from registry.settings.model import Settings
from registry.transforms.per_row.answers import BadAnswer, parse_json
from registry.transforms.per_row.calls import RowResult, Unanswerable
from registry.transforms.per_row.destinations import LocalDestination
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.timed_packs import TimedPackFormat
from registry.transforms.per_row.triage import Request
from registry.transforms.python import checking
from registry.transforms.python.handler import CALL_SECONDS, Options, Status

# Without `max_concurrency`, one subprocess awaits this many calls of an asynchronous function at a time.
_CONCURRENCY = 32
# The handler interrupts a function at its time limit. If that fails, the subprocess is killed this much later.
_GRACE_SECONDS = 2
# A dead letter's error has room for this much of a traceback. Its raw answer holds the whole.
_TRACEBACK_END = 1300
_STAGES: dict[str, Stage] = {Status.BAD_INPUT: "request", Status.BAD_RESULT: "validate", Status.RAISED: "call"}


class PythonCalls(TimedPackFormat):
    """Packs as many rows into a call as the function's speed so far allows."""

    def __init__(self, settings: Settings, plan: Plan, recipe: PythonRecipe, requests: RequestBuilder) -> None:
        checking.require_listed(recipe.function, settings.python_packages)
        super().__init__(plan)
        self.requests = requests
        types = {column.name: column.type for column in plan.reads}
        options = Options(
            recipe.function,
            recipe.version,
            settings.python_packages,
            {input_.name: types[input_.column] if input_.column else "json" for input_ in recipe.inputs},
            [output.column for output in recipe.outputs],
            settings.function_seconds,
            settings.max_row_bytes,
        )
        self.destination = LocalDestination(
            "registry.transforms.python.handler:build",
            msgspec.json.encode(options),
            seconds=CALL_SECONDS + settings.function_seconds + _GRACE_SECONDS,
            concurrency=plan.limits.max_concurrency or _CONCURRENCY,
        )

    def checked(self, worst: Cost, result: Reply | Fault) -> tuple[Reply | Fault, Cost]:
        if isinstance(result, Reply) and (rows := result.text.count("\n")) != worst.calls:
            return result, Cost(calls=rows)
        return super().checked(worst, result)

    def read_pack(self, requests: Sequence[Request], reply: Reply) -> Sequence[RowResult | None]:
        seconds, *lines = reply.text.split("\n")
        self.note_speed(float(seconds) / len(lines))
        return [*map(self._read_row, lines), *[None] * (len(requests) - len(lines))]

    def _read_row(self, line: str) -> RowResult:
        status, text = line[0], line[1:]
        if status == Status.DONE:
            try:
                return self.answers.read(parse_json(text))
            except BadAnswer as error:
                return Unanswerable("validate", f"the function's result is not valid: {error}", text)
        summary, traceback = msgspec.json.decode(text)
        error_text = f"{summary}\n{traceback[-_TRACEBACK_END:]}".strip()
        if status in _STAGES:
            return Unanswerable(_STAGES[status], error_text, traceback or None, "error")
        return Fault("timeout" if status == Status.TIMED_OUT else "transient", "the function fails", error_text)
