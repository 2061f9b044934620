"""The parts of a form, and the fields that every kind of pipeline has."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

# The condition for showing a part: the allowed values of each field. `True` and `False` test whether the field is set.
ShowCondition = Mapping[str, Sequence[str] | bool]


class Field(Struct, frozen=True, omit_defaults=True):
    path: str
    label: str
    help: str = ""
    # text, number, select and check follow from the schema. Others: code, sql, json, words, lines, list, map, mode.
    widget: str = ""
    when: ShowCondition | None = None
    # The fields of each item of a list or a map. In a map of texts, the path `1` is the value itself.
    fields: Sequence["Field"] = ()
    choices: Sequence[Any] = ()
    # Suggestions for a text: `tables`, `columns`, `free_columns`, `models`, or values with their names.
    suggests: str | Mapping[str, str] = ""
    default: Any = None


class Section(Struct, frozen=True, omit_defaults=True):
    title: str
    fields: Sequence[Field]
    when: ShowCondition | None = None
    is_folded: bool = False


SCHEDULE = {"trigger.kind": ["schedule"]}
_CRONS = {
    "* * * * *": "Every minute",
    "*/5 * * * *": "Every 5 minutes",
    "hourly": "At the start of each hour",
    "daily": "At midnight",
    "weekly": "At midnight on Monday",
    "monthly": "At midnight on the first of the month",
}
DURATIONS = {"5m": "5 minutes", "30m": "30 minutes", "1h": "An hour", "1d": "A day"}

DESCRIPTION = Field("description", "Description")
TIMING = [
    Field(
        "trigger.cron",
        "Schedule",
        "hourly, daily, weekly, monthly, or cron: minute, hour, day, month, weekday. The second may come first.",
        when=SCHEDULE,
        suggests=_CRONS,
    ),
    Field("trigger.every", "or every", "Minutes or hours.", when=SCHEDULE, suggests=DURATIONS),
    Field("trigger.hours", "In the hours", "Such as 8-18.", when=SCHEDULE),
    Field("trigger.weekdays", "On the days", "Such as mon-fri.", when=SCHEDULE),
    Field("trigger.timezone", "Time zone", when=SCHEDULE),
]
