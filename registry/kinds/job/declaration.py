"""The declaration of a job. How its steps fit together is checked while it is parsed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from registry.db.names import TableName
from registry.declarations.workflows import Runnable, Word
from registry.errors import Invalid, Location, Problem, suggest
from registry.kinds.job import partial_inputs, ports
from registry.kinds.job.step import Step
from registry.kinds.job.steps import STEP_TYPES
from registry.languages import templates
from registry.validation import contradictions

MAX_STEPS = 200
# The placeholders under `run.` that every run has, beside its parameters.
BUILT_IN_RUN_VALUES = ("id", "status", "duration", "url")


class Job(Runnable):
    kind: Literal["job"]
    overlap: Literal["skip", "queue"] = "skip"
    # Maps each parameter to its default. A parameter without a default must be given to each run.
    parameters: dict[Word, str | None] = Field(default_factory=dict, max_length=100)
    steps: list[SerializeAsAny[Step]] = Field(default_factory=list, max_length=MAX_STEPS)

    @field_validator("steps", mode="before")
    @classmethod
    def _parse_by_type(cls, steps: Any) -> Any:
        if not isinstance(steps, list) or len(steps) > MAX_STEPS:
            return steps
        parsed, problems = [], []
        for position, step in enumerate(steps):
            type_ = str(step.get("type", "")).strip().lower() if isinstance(step, dict) else ""
            try:
                if type_ not in STEP_TYPES:
                    raise Invalid(
                        [Problem(("type",), f"should be one of {', '.join(STEP_TYPES)}{suggest(type_, STEP_TYPES)}")]
                    )
                parsed.append(STEP_TYPES[type_].parse(step | {"type": type_}))
            except Invalid as invalid:
                problems += [replace(problem, at=(position, *problem.at)) for problem in invalid.problems]
        contradictions(problems)
        return parsed

    @model_validator(mode="after")
    def _check_wiring(self) -> Self:
        problems = [
            Problem(("parameters", name), "is the name of something that every run has")
            for name in self.parameters
            if name in BUILT_IN_RUN_VALUES
        ]
        if self.trigger.kind != "manual":
            problems += [
                Problem(("parameters", name), "needs a default, since a trigger gives no values")
                for name, value in self.parameters.items()
                if value is None
            ]
        known = dict.fromkeys(["job.name", *templates.FUNCTIONS], None) | templates.under("vars", self.vars)
        known |= templates.under("run", dict.fromkeys([*BUILT_IN_RUN_VALUES, *self.parameters]))
        earlier: dict[str, Step] = {}
        for position, step in enumerate(self.steps):
            faults = [*_wiring_faults(step, earlier), *_placeholder_faults(step, known)]
            problems += [Problem(("steps", position, *at), fault) for at, fault in faults]
            earlier[step.name] = step
            known |= templates.under(f"step.{step.name}", dict.fromkeys(step.figure_names()))
        contradictions(problems)
        return self

    def is_joined(self, name: str) -> bool:
        """Whether the named step's rows reach a step that needs another input too."""
        reached = {name}
        for step in self.steps:
            if reached & step.input_steps():
                if step.needs_every_input and len(step.input_references()) > 1:
                    return True
                reached.add(step.name)
        return False

    def writes(self) -> list[TableName]:
        """The tables that its steps declare as the job's own."""
        return [table for step in self.steps for table in step.writes()]

    def missing_fields(self) -> list[Problem]:
        if not self.steps:
            return [Problem(("steps",), "is required")]
        faults = partial_inputs.faults(self.steps)
        return [Problem(("steps", n), faults[step.name]) for n, step in enumerate(self.steps) if step.name in faults]


def _wiring_faults(step: Step, earlier: dict[str, Step]) -> Iterator[tuple[Location, str]]:
    def unknown_step(name: str) -> str:
        return f"no earlier step is named {name!r}{suggest(name, earlier)}"

    if step.name in earlier:
        yield ("name",), f"two steps are named {step.name}"
    for name, outcome in step.depends_on.items():
        if name not in earlier:
            yield ("depends_on",), unknown_step(name)
        elif outcome in ("yes", "no") and "answer" not in earlier[name].figure_names():
            yield ("depends_on",), f"{name} is of type {earlier[name].type}, which answers neither yes nor no"
    for at, reference in step.input_references().items():
        name = reference.partition(".")[0]
        if name not in earlier:
            yield at, unknown_step(name)
        elif reference not in (output_names := earlier[name].output_names()):
            yield (
                at,
                f"{name} gives rows only as {' and '.join(output_names)}"
                if output_names
                else f"{name} is of type {earlier[name].type}, which gives no rows",
            )
    for at, wire in step.wires().items():
        if wire.step not in earlier:
            yield at, unknown_step(wire.step)
        elif (source := earlier[wire.step]).gives not in wire.accepts:
            wanted = " or ".join(ports.NOUNS[port] for port in wire.accepts)
            given = ports.NOUNS[source.gives] if source.gives else "rows" if source.output_names() else "nothing"
            yield at, f"takes {wanted}, but {wire.step} is of type {source.type}, which gives {given}"
    for at, reference in step.figure_references().items():
        name, _, figure = reference.partition(".")
        if name not in earlier:
            yield at, unknown_step(name)
        elif figure not in earlier[name].figure_names():
            yield at, f"{name} reports only {', '.join(earlier[name].figure_names())}"


def _placeholder_faults(step: Step, known: templates.Values) -> Iterator[tuple[Location, str]]:
    for field, value in step.as_written().items():
        for name in templates.names_in(str(value)) if field != "code" else ():
            if name not in known:
                advice = "; declare it under parameters" if name.startswith("run.") else ""
                yield (field,), f"{{{{ {name} }}}} has no value{advice}{suggest(name, known)}"
