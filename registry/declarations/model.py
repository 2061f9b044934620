"""The declaration of a pipeline. A draft may leave members out; what is present never contradicts itself."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, PositiveInt, field_validator, model_validator

from registry import cron
from registry.declarations.durations import parse_duration
from registry.declarations.names import TableName, check_column_name
from registry.errors import Problem, suggest
from registry.planning import expressions
from registry.planning.plan import Order
from registry.prompts import jsonata
from registry.prompts.template import check_request_form, placeholders
from registry.settings import Budget
from registry.validation import Document, contradictions

EVERY_MINUTE = "0 * * * * *"
MAX_INPUTS = 99
MAX_OUTPUTS = 200
MAX_VALUES = 1000
MEMBER_PLACEHOLDERS = ("members", "members_included", "members_omitted", "members_truncated", "members_notice")


def _checked_by(check: Any) -> AfterValidator:
    """Run a parser for its errors, and keep the text as it was written."""

    def validate(text: str) -> str:
        check(text)
        return text

    return AfterValidator(validate)


Table = Annotated[str, _checked_by(TableName.parse)]
Column = Annotated[str, _checked_by(check_column_name)]
Condition = Annotated[str, _checked_by(expressions.parse)]
Jsonata = Annotated[str, _checked_by(jsonata.Expression)]
Duration = Annotated[str, BeforeValidator(str), _checked_by(parse_duration)]
Scalar = str | bool | int | float


class ReadyWhen(Document):
    idle: Duration | None = None
    signal: Condition | None = None
    max_staleness: Duration | None = None
    cost_ceiling: Annotated[int, Field(gt=0, le=1_000_000_000, strict=True)] | None = None

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.idle or self.signal or self.max_staleness):
            raise ValueError("needs idle, signal or max_staleness, or no group would ever be ready")
        return self

    def seconds(self, member: Literal["idle", "max_staleness"]) -> float | None:
        return parse_duration(text).total_seconds() if (text := getattr(self, member)) else None


class Members(Document):
    prefer: Condition | None = None
    order_by: list[str] = Field(default_factory=list, max_length=32)
    limit: PositiveInt

    @field_validator("order_by", mode="before")
    @classmethod
    def _one_or_several(cls, order_by: Any) -> Any:
        return order_by.split(",") if isinstance(order_by, str) else order_by

    @property
    def orders(self) -> list[Order]:
        """Each entry is a column, and then perhaps asc or desc."""
        found = [re.split(r"\s+(asc|desc)$", entry.strip(), flags=re.IGNORECASE) for entry in self.order_by]
        return [Order(column.strip('"'), "".join(rest).lower() == "desc") for column, *rest in found]


_TRIGGER_MEMBERS = {"schedule": {"cron", "timezone"}, "change": set(), "group": {"group_by", "ready_when", "members"}}


class Trigger(Document):
    kind: Literal["schedule", "change", "group"] = "schedule"
    cron: str | None = None
    timezone: str = "UTC"
    group_by: Column | None = None
    ready_when: ReadyWhen | None = None
    members: Members | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) is not None} - {"kind"}
        strangers = sorted(given - _TRIGGER_MEMBERS[self.kind])
        problems = [Problem((name,), f"has no meaning for kind: {self.kind}") for name in strangers]
        if self.kind == "group":
            problems += [Problem((name,), "is required") for name in ("group_by", "ready_when") if name not in given]
        if self.kind == "schedule":
            try:
                cron.check(self.cron or EVERY_MINUTE, self.timezone)
            except ValueError as error:
                problems.append(Problem((), str(error)))
        contradictions(problems)
        return self


class Input(Document):
    column: Column | None = None
    jsonata: Jsonata | None = None

    @model_validator(mode="after")
    def _has_one_binding(self) -> Self:
        if (self.column is None) == (self.jsonata is None):
            raise ValueError("needs either column or jsonata")
        return self


class Output(Document):
    column: Column
    type: str = "text"
    description: str | None = None
    values: Annotated[list[JsonValue], Field(min_length=1, max_length=MAX_VALUES)] | None = None
    jsonata: Jsonata | None = None
    nullable: bool = False

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.column.startswith("_"):
            raise ValueError(f"{self.column!r} starts with _, which marks system columns")
        if self.values and self.jsonata:
            raise ValueError("is refined by values or by jsonata, not by both")
        if not all(isinstance(value, Scalar) for value in self.values or ()):
            raise ValueError("values are texts, numbers or booleans; to allow null, add nullable: true")
        return self


class Transform(Document):
    type: Literal["llm"] = "llm"
    model: str | None = None
    params: dict[str, JsonValue] = Field(default_factory=dict)
    prompt: str | None = None
    request_template: dict[str, JsonValue] | None = None
    inputs: dict[str, Input] = Field(default_factory=dict, max_length=MAX_INPUTS)
    outputs: list[Output] = Field(default_factory=list, max_length=MAX_OUTPUTS)

    @field_validator("model")
    @classmethod
    def _names_a_provider(cls, model: str | None) -> str | None:
        if model is not None and not re.fullmatch(r"[^/\s]+/\S+", model):
            raise ValueError("should be provider/model, such as openai/gpt-4.1-mini")
        return model

    @field_validator("request_template", mode="before")
    @classmethod
    def _from_json_text(cls, template: Any) -> Any:
        return jsonata.decode(template) if isinstance(template, str) else template

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        columns = [output.column for output in self.outputs]
        problems = [
            Problem(("outputs", position, "column"), f"two outputs write {column!r}")
            for position, column in enumerate(columns)
            if column in columns[:position]
        ]
        if self.prompt is not None and self.request_template is not None:
            problems.append(Problem(("request_template",), "give prompt or request_template, not both"))
        problems += [Problem(("params", "messages"), "belongs in request_template")] * ("messages" in self.params)
        for member, form in ("params", self.params), ("request_template", self.request_template or {}):
            problems += [Problem((member, *problem.at), problem.message) for problem in check_request_form(form)]
        contradictions(problems)
        return self

    @property
    def request_form(self) -> dict[str, Any]:
        """The request in chat-completions form, with its placeholders and without its model and schema."""
        return (self.request_template or {"messages": [{"role": "user", "content": self.prompt}]}) | self.params

    @property
    def template_member(self) -> str:
        return "prompt" if self.request_template is None else "request_template"


class Advanced(Document):
    rows_per_scan: int = Field(default=5000, ge=1, le=100_000)
    rows_per_call: int = Field(default=1, ge=1, le=100)
    rate_rpm: PositiveInt | None = None
    rate_tpm: PositiveInt | None = None
    max_concurrency: PositiveInt | None = None
    max_group_characters: int = Field(default=200_000, ge=1000, le=4_000_000)
    sample_fraction: float = Field(default=1.0, gt=0, le=1)


class Declaration(Document):
    name: str
    kind: Literal["enrich"]
    description: str | None = None
    source: Table | None = None
    target: Table
    filter: Condition | None = None
    time_column: Column | None = None
    trigger: Trigger = Trigger()
    transform: Transform = Transform()
    advanced: Advanced = Advanced()
    budget: Budget | None = None

    @field_validator("name")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
            raise ValueError("should be up to 100 letters, digits, _, . or -")
        return name

    @field_validator("filter", mode="before")
    @classmethod
    def _blank_is_every_row(cls, condition: Any) -> Any:
        return None if isinstance(condition, str) and not condition.strip() else condition

    @field_validator("budget", mode="before")
    @classmethod
    def _unlimited_sets_no_ceiling(cls, budget: Any) -> Any:
        if budget == "unlimited":
            return {}
        if isinstance(budget, str):
            raise ValueError("should be unlimited, or a mapping of calls, tokens, usd and monthly_usd")
        return budget

    def gaps(self) -> list[Problem]:
        """What a draft still lacks before it can run."""
        transform = self.transform
        gaps = [
            Problem(("transform", name), "is required") for name in ("model", "outputs") if not getattr(transform, name)
        ]
        if not (transform.prompt or transform.request_template):
            return [*gaps, Problem(("transform",), "needs a prompt or a request_template")]
        at = ("transform", transform.template_member)
        if "messages" not in transform.request_form:
            gaps.append(Problem(at, "needs messages, as in a chat-completions request"))
        elif self.trigger.group_by:
            gaps += self._group_gaps(at, self.trigger.group_by)
        elif not placeholders(transform.request_form):
            gaps.append(Problem(at, "has no {{placeholder}}, so the model would see nothing of the row"))
        return gaps

    def _group_gaps(self, at: tuple[str, str], group_by: str) -> list[Problem]:
        names, allowed = placeholders(self.transform.request_form), [*MEMBER_PLACEHOLDERS, group_by]
        gaps = [
            Problem(
                at, "{{" + name + "}} has no one value for a group" + (suggest(name, allowed) or "; use {{members}}")
            )
            for name in names
            if name not in allowed
        ]
        if "members" not in names:
            gaps.append(Problem(at, "needs {{members}}, or the model would see nothing of the group"))
        if not self.transform.inputs:
            fault = "is required: each input is a field of every member, as in inputs: {text: {column: body}}"
            gaps.append(Problem(("transform", "inputs"), fault))
        return gaps
