"""The `transform` field: the request to a model or the SQL expressions, and the columns that take the result."""

import re
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import AfterValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from registry.declarations.artifacts import VersionName
from registry.declarations.outputs import (
    MAX_CHILD_TABLES,
    MAX_OUTPUTS,
    ONLY_FOR_PREDICTIONS,
    OutputDeclaration,
    repeated_names,
)
from registry.declarations.texts import Function, Jsonata, Reference
from registry.errors import Location, Problem
from registry.languages import jsonata
from registry.languages.placeholders import TOKEN_CAPS, check_request_form, with_appended
from registry.validation import Document, contradictions
from registry.values import Listed, Real, Whole, plain_number, whole_number

MAX_FALLBACKS = 5
MAX_INPUTS = 99
# The longest vector that pgvector stores.
MAX_DIMENSIONS = 16_000
# As `distill.encoder`: the student reads only words.
NO_ENCODER = "none"

_FOR_ANSWERS = ["values", "jsonata", "nullable", "min", "max", "min_items", "max_items", "schema", "table"]
# For each type of transform, its fields beside `type` and `outputs`, and the fields that its outputs do not take.
_FIELDS_OF_TYPE = {
    "llm": (
        ["model", "fallback", "reasoning", "params", "prompt", "prompt_file", "request_template", "inputs", "distill"],
        ["expression", *ONLY_FOR_PREDICTIONS],
    ),
    "sql": ([], [*_FOR_ANSWERS, *ONLY_FOR_PREDICTIONS]),
    "embedding": (["model", "text", "dimensions", "split", "index", "inputs"], []),
    "python": (["function", "version", "inputs"], ["expression", *ONLY_FOR_PREDICTIONS]),
    "predict": (["model", "inputs"], ["expression", *_FOR_ANSWERS]),
}
_WHOLE_PARAMS = (*TOKEN_CAPS, "seed", "top_k")
_REASONING_PARAMS = ("reasoning_effort", "reasoning", "thinking")
_REAL_PARAMS = ("temperature", "top_p", "frequency_penalty", "presence_penalty")


def _names_a_provider(model: str) -> str:
    if not re.fullmatch(r"[^/\s]+/\S+", model):
        raise ValueError("should be provider/model, such as openai/gpt-6-luna")
    return model


ModelName = Annotated[str, AfterValidator(_names_a_provider)]


class InputDeclaration(Document):
    """Where the value of a placeholder comes from: a column, or a JSONata expression over the row."""

    column: Reference | None = None
    jsonata: Jsonata | None = None
    # The value is a file, or its URL, which the model is shown.
    shown_as: Literal["image", "document"] | None = Field(default=None, alias="as")

    @model_validator(mode="after")
    def _has_one_binding(self) -> Self:
        if (self.column is None) == (self.jsonata is None):
            raise ValueError("needs either column or jsonata")
        if self.jsonata and (volatile := jsonata.volatile_functions(self.jsonata)):
            raise ValueError(f"may not call {volatile[0]}(): an unchanged row would be paid for again")
        return self


class SplitDeclaration(Document):
    """The size of an embedding's passages. `overlap` is in the same unit."""

    max_characters: Annotated[Whole, Field(ge=20, le=1_000_000)] | None = None
    max_tokens: Annotated[Whole, Field(ge=8, le=250_000)] | None = None
    overlap: Annotated[Whole, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if (self.max_characters is None) == (self.max_tokens is None):
            raise ValueError("needs either max_characters or max_tokens")
        if self.overlap * 2 > (size := self.max_characters or self.max_tokens or 0):
            contradictions([Problem(("overlap",), f"should be at most half of a passage, which is {size // 2:,}")])
        return self


class DistillDeclaration(Document):
    """A small local model answers the rows that it is sure of, and at most `tolerance` of all rows then differ."""

    tolerance: Annotated[Real, Field(ge=0.001, le=0.5)]
    # A local embedding model, or `none`.
    encoder: Annotated[str, Field(min_length=1, max_length=1000)] | None = None


class TransformDeclaration(Document):
    type: Literal["llm", "sql", "python", "embedding", "predict"] = "llm"
    model: str | None = None
    fallback: Annotated[list[ModelName], Listed] = Field(default_factory=list, max_length=MAX_FALLBACKS)
    reasoning: Literal["none", "low", "medium", "high"] | None = None
    params: dict[str, JsonValue] = Field(default_factory=dict)
    prompt: str | None = None
    # A path. Whoever reads the declaration from its file replaces this with `prompt`.
    prompt_file: str | None = None
    request_template: dict[str, JsonValue] | None = None
    distill: DistillDeclaration | None = None
    function: Function | None = None
    version: Annotated[str, Field(min_length=1, max_length=100)] = "1"
    text: str | None = None
    dimensions: Annotated[Whole, Field(ge=1, le=MAX_DIMENSIONS)] | None = None
    split: SplitDeclaration | None = None
    index: bool = True
    inputs: dict[str, InputDeclaration] = Field(default_factory=dict, max_length=MAX_INPUTS)
    outputs: list[OutputDeclaration] = Field(default_factory=list, max_length=MAX_OUTPUTS)

    @field_validator("model")
    @classmethod
    def _names_a_model(cls, model: str, info: ValidationInfo) -> str:
        if info.data.get("type") != "predict":
            return _names_a_provider(model)
        VersionName.parse(model)
        return model

    @field_validator("request_template", mode="before")
    @classmethod
    def _from_json_text(cls, template: Any) -> Any:
        try:
            return msgspec.json.decode(template) if isinstance(template, str) else template
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"should be a mapping, or JSON with each placeholder in a string: {error}") from None

    @field_validator("params", "request_template")
    @classmethod
    def _reads_numbers(cls, form: dict[str, Any]) -> dict[str, Any]:
        return _with_numbers(form)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        problems = repeated_names(self.outputs)
        if sum(output.table is not None for output in self.outputs) > MAX_CHILD_TABLES:
            problems.append(Problem(("outputs",), f"at most {MAX_CHILD_TABLES} outputs may have a table"))
        problems += [
            Problem(("fallback", position), f"{model} is asked before this already")
            for position, model in enumerate(self.fallback)
            if model in (self.model, *self.fallback[:position])
        ]
        own_fields, for_outputs = _FIELDS_OF_TYPE[self.type]
        foreign = self.model_fields_set - {"type", "outputs", *own_fields}
        misplaced: list[Location] = [(name,) for name in type(self).model_fields if name in foreign]
        for position, output in enumerate(self.outputs):
            misplaced += [("outputs", position, name) for name in for_outputs if name in output.given]
        if self.type != "llm":
            misplaced += [("inputs", name, "as") for name in self.attachments]
        if self.type == "embedding" and self.outputs:
            misplaced.append(("outputs",))
        problems += [Problem(at, f"has no meaning for type: {self.type}") for at in misplaced]
        if self.prompt is not None and self.request_template is not None:
            problems.append(Problem(("request_template",), "give prompt or request_template, not both"))
        if "messages" in self.params:
            problems.append(Problem(("params", "messages"), "belongs in request_template"))
        for field, form in ("params", self.params), ("request_template", self.request_template or {}):
            problems += [Problem((field, *problem.at), problem.message) for problem in check_request_form(form)]
            if self.reasoning:
                message = "contradicts transform.reasoning; give only one of the two"
                problems += [Problem((field, name), message) for name in _REASONING_PARAMS if name in form]
        contradictions(problems)
        return self

    @property
    def request_form(self) -> dict[str, Any]:
        """The request in chat-completions form, with its placeholders and without its model and schema."""
        form = (self.request_template or {"messages": [{"role": "user", "content": self.prompt}]}) | self.params
        form = with_appended(form, list(self.attachments))
        return form | {"reasoning_effort": self.reasoning} if self.reasoning else form

    @property
    def attachments(self) -> dict[str, Literal["image", "document"]]:
        """The inputs that are files, each with its kind."""
        return {name: input_.shown_as for name, input_ in self.inputs.items() if input_.shown_as}

    @property
    def template_field(self) -> str:
        if self.type == "embedding":
            return "text"
        return "prompt" if self.request_template is None else "request_template"


def _with_numbers(form: dict[str, Any]) -> dict[str, Any]:
    """Convert numeric parameters given as text. A provider would refuse "0.5", but only once rows are sent."""
    fields, problems = {name: value for name, value in form.items() if value is not None}, []
    for name, value in fields.items():
        try:
            if name in _WHOLE_PARAMS:
                fields[name] = whole_number(value)
            elif name in _REAL_PARAMS and type(value) not in (int, float):
                fields[name] = float(plain_number(value))
        except ValueError as error:
            problems.append(Problem((name,), str(error)))
    contradictions(problems)
    return fields
