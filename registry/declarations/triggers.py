"""The `trigger` field, which says when a pipeline works.

Every kind of pipeline writes a schedule in the same way. The kinds differ only in the other triggers that they offer,
and in what a missing trigger means.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from registry.declarations.texts import Column, Condition, Duration, Name, Table
from registry.errors import Problem
from registry.languages import cron
from registry.languages.cron import Schedule
from registry.languages.durations import parse_duration
from registry.validation import Document, contradictions
from registry.values import Count

_OneOrSeveral = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_EVERY_MINUTE = "0 * * * * *"
# The fields that each kind of trigger takes.
_FIELDS_OF_KIND = {
    "schedule": {"cron", "every", "hours", "weekdays", "timezone"},
    "change": {"settle", "tables"},
    "group": {"group_by", "ready_when", "members"},
    "manual": set(),
    "after": {"job", "pipeline"},
}


class ReadyWhen(Document):
    """When a group is evaluated. Any one of `idle`, `signal` and `max_staleness` is enough."""

    idle: Duration | None = None
    signal: Condition | None = None
    max_staleness: Duration | None = None
    cost_ceiling: Count | None = None

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.idle or self.signal or self.max_staleness):
            raise ValueError("needs idle, signal or max_staleness, or no group would ever be ready")
        return self

    def seconds(self, field: Literal["idle", "max_staleness"]) -> float | None:
        return parse_duration(text).total_seconds() if (text := getattr(self, field)) else None


class SortKey(NamedTuple):
    column: str
    descending: bool


class MemberChoice(Document):
    """The `members` field, which chooses the rows of a group that are used."""

    prefer: Condition | None = None
    order_by: list[str] = Field(default_factory=list, max_length=32)
    limit: Count

    @field_validator("order_by", mode="before")
    @classmethod
    def _one_or_several(cls, order_by: Any) -> Any:
        return order_by.split(",") if isinstance(order_by, str) else order_by

    @property
    def orders(self) -> list[SortKey]:
        """Parse `order_by`, in which each entry is a column, optionally followed by asc or desc."""
        entries = [re.split(r"\s+(asc|desc)$", entry.strip(), flags=re.IGNORECASE) for entry in self.order_by]
        return [SortKey(column.strip('"'), "".join(rest).lower() == "desc") for column, *rest in entries]


class _Trigger(Document):
    """What all triggers share: the kind, and the fields of a schedule."""

    # The schedule of a trigger that has neither `cron` nor `every`. With None, one of them is required.
    default_cron: ClassVar[str | None] = None

    kind: str
    cron: str | None = None
    every: Duration | None = None
    hours: str | None = None
    weekdays: str | None = None
    timezone: str = "UTC"
    settle: Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_word_is_its_kind(cls, trigger: Any) -> Any:
        return {"kind": trigger} if isinstance(trigger, str) else trigger

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        unexpected = sorted(self.model_fields_set - {"kind"} - _FIELDS_OF_KIND[self.kind])
        problems = [Problem((name,), f"has no meaning for kind: {self.kind}") for name in unexpected]
        problems += self._missing_fields()
        contradictions(problems + self._schedule_problems())
        return self

    def _schedule_problems(self) -> list[Problem]:
        """Check the parts of a schedule one at a time, so that a problem is reported at the field that has it."""
        if self.kind != "schedule":
            return []
        checks: dict[str, Callable[[], object]] = {"timezone": lambda: cron.check(_EVERY_MINUTE, self.timezone)}
        if self.every and not self.cron:
            interval = parse_duration(self.every)
            checks["every"] = lambda: cron.every(interval)
            checks["hours"] = lambda: cron.check(cron.every(interval, hours=self.hours), "UTC")
            checks["weekdays"] = lambda: cron.check(cron.every(interval, weekdays=self.weekdays), "UTC")
        checks["cron"] = lambda: cron.check(self._cron_expression(), self.timezone)
        for name, check in checks.items():
            try:
                check()
            except ValueError as error:
                return [Problem((name,) if name in self.model_fields_set else (), str(error))]
        return []

    def _missing_fields(self) -> list[Problem]:
        """Return a problem for each field that this kind of trigger requires and lacks."""
        raise NotImplementedError

    @property
    def settle_seconds(self) -> float | None:
        """How long a changed row must be quiet before it is computed, or a table before it starts a run."""
        return parse_duration(self.settle).total_seconds() if self.settle else None

    @property
    def names_a_schedule(self) -> bool:
        return bool(self.cron or self.every)

    @property
    def schedule(self) -> Schedule | None:
        """The schedule as a plan stores it, or None for another kind of trigger."""
        return Schedule(self._cron_expression(), self.timezone) if self.kind == "schedule" else None

    def _cron_expression(self) -> str:
        if self.every and not self.cron:
            return cron.every(parse_duration(self.every), self.hours, self.weekdays)
        expression = self.cron or self.default_cron
        if not expression or self.every or self.hours or self.weekdays:
            raise ValueError("needs either cron, or every with perhaps hours and weekdays")
        return cron.six_fields(expression)


class FollowTrigger(_Trigger):
    """The trigger of an enrichment or an aggregate: a schedule, each change, or a group that is ready."""

    default_cron = _EVERY_MINUTE

    kind: Literal["schedule", "change", "group"] = "schedule"
    group_by: Column | None = None
    ready_when: ReadyWhen | None = None
    members: MemberChoice | None = None

    def _missing_fields(self) -> list[Problem]:
        required = ("group_by", "ready_when") if self.kind == "group" else ()
        return [Problem((name,), "is required") for name in required if name not in self.model_fields_set]


class RunTrigger(_Trigger):
    """The trigger of a SQL pipeline or a job: a request, a schedule, a change, or the end of another's work."""

    kind: Literal["manual", "schedule", "change", "after"] = "manual"
    tables: Annotated[list[Table], _OneOrSeveral] = Field(default_factory=list, max_length=100)
    # These two mean the same, and either may name a pipeline of any kind.
    job: Name | None = None
    pipeline: Name | None = None

    @property
    def follows(self) -> str | None:
        return self.job or self.pipeline

    def _missing_fields(self) -> list[Problem]:
        if self.kind == "after" and not self.follows:
            return [Problem((), "needs job or pipeline: the one that it follows")]
        return [Problem((), "takes either job or pipeline")] if self.job and self.pipeline else []
