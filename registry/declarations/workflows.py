"""What the declarations of SQL pipelines and jobs share."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from registry.declarations.texts import Duration, Name
from registry.declarations.triggers import AnyTrigger
from registry.languages import cron
from registry.languages.durations import parse_duration
from registry.plans.plan import Schedule
from registry.validation import Document, Real, Whole, contradictions

MAX_VALUE_CHARACTERS = 10_000
_PRESETS = {"hourly": "0 0 * * * *", "daily": "0 0 0 * * *", "weekly": "0 0 0 * * mon", "monthly": "0 0 0 1 * *"}
_MEMBERS = {
    "manual": set(),
    "change": set(),
    "after": {"job"},
    "schedule": {"cron", "every", "hours", "weekdays", "timezone"},
}


def _is_a_word(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", text):
        raise ValueError("should be up to 63 small letters, digits or _, and not start with a digit")
    return text


Word = Annotated[str, AfterValidator(_is_a_word)]


class RunTrigger(AnyTrigger):
    kind: Literal["manual", "schedule", "change", "after"] = "manual"
    cron: str | None = None
    every: Duration | None = None
    hours: str | None = None
    weekdays: str | None = None
    timezone: str = "UTC"
    job: Name | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        contradictions(self.unexpected_fields(_MEMBERS))
        if self.kind == "after" and not self.job:
            raise ValueError("needs job: the one that it follows")
        if self.kind == "schedule" and (
            bool(self.cron) == bool(self.every) or (self.cron and (self.hours or self.weekdays))
        ):
            raise ValueError("needs either cron, or every with perhaps hours and weekdays")
        if self.schedule:
            cron.check(self.schedule.cron, self.timezone)
        return self

    @property
    def schedule(self) -> Schedule | None:
        if self.cron:
            return Schedule(_PRESETS.get(self.cron.strip().lower().lstrip("@"), self.cron), self.timezone)
        if not self.every:
            return None
        minutes, hours = parse_duration(self.every).total_seconds() / 60, self.hours or "0-23"
        if minutes.is_integer() and 60 % minutes == 0:
            return Schedule(
                f"0 {'0' if minutes == 60 else f'*/{minutes:.0f}'} {hours} * * {self.weekdays or '*'}", self.timezone
            )
        if minutes % 60 == 0 and 1440 % minutes == 0:
            return Schedule(f"0 0 {hours}/{minutes / 60:.0f} * * {self.weekdays or '*'}", self.timezone)
        raise ValueError("every should be minutes that divide an hour, or hours that divide a day; otherwise use cron")


class RunLimits(Document):
    seconds: Annotated[Real, Field(gt=0)] | None = None
    rows: Annotated[Whole, Field(ge=1)] | None = None
    bytes: Annotated[Whole, Field(ge=1)] | None = None


class Runnable(Document):
    name: Name
    description: str | None = None
    trigger: RunTrigger = RunTrigger()
    limits: RunLimits = RunLimits()
    vars: dict[Word, Annotated[str, Field(max_length=MAX_VALUE_CHARACTERS)]] = Field(
        default_factory=dict, max_length=200
    )
