"""When a pipeline runs: on a schedule, on each change, or when a group of rows is ready."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from registry.declarations.texts import Column, Condition, Duration
from registry.errors import Problem
from registry.languages import cron
from registry.languages.durations import parse_duration
from registry.plans.plan import Order
from registry.validation import Count, Document, contradictions

EVERY_MINUTE = "0 * * * * *"


class ReadyWhen(Document):
    idle: Duration | None = None
    signal: Condition | None = None
    max_staleness: Duration | None = None
    cost_ceiling: Count | None = None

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
    limit: Count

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


class AnyTrigger(Document):
    kind: str

    @model_validator(mode="before")
    @classmethod
    def _a_word_is_its_kind(cls, trigger: Any) -> Any:
        return {"kind": trigger} if isinstance(trigger, str) else trigger

    def unexpected_fields(self, members: Mapping[str, set[str]]) -> list[Problem]:
        """`members` has those that each kind takes."""
        names = sorted(self.model_fields_set - {"kind"} - members[self.kind])
        return [Problem((name,), f"has no meaning for kind: {self.kind}") for name in names]


class Trigger(AnyTrigger):
    kind: Literal["schedule", "change", "group"] = "schedule"
    cron: str | None = None
    timezone: str = "UTC"
    group_by: Column | None = None
    ready_when: ReadyWhen | None = None
    members: Members | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        given, problems = self.model_fields_set, self.unexpected_fields(_TRIGGER_MEMBERS)
        if self.kind == "group":
            problems += [Problem((name,), "is required") for name in ("group_by", "ready_when") if name not in given]
        if self.kind == "schedule":
            try:
                cron.check(self.cron or EVERY_MINUTE, self.timezone)
            except ValueError as error:
                problems.append(Problem((), str(error)))
        contradictions(problems)
        return self
