"""The parts of a form, and the fields that every kind of pipeline has."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, structs

# The condition for showing a part: the allowed values of each field. `True` and `False` test whether the field is set,
# or with `path=text` whether it has that value. A path that starts with a dot names a field of the same item.
ShowCondition = Mapping[str, Sequence[str] | bool]

# The path of an item itself, in a list or a map whose items have no fields.
ITEM = ""


class Field(Struct, frozen=True, omit_defaults=True):
    """One control of a form, or a list or a map of several.

    The widgets text, number, select, check, words, list, map and json follow from the schema. The others are:

    - sql, condition, expression, prompt and plain, which are code editors;
    - values, for an output's allowed values;
    - mode, a choice between two ways of writing something, of which the second sets the field to `default`.
    """

    path: str
    label: str
    help: str = ""
    widget: str = ""
    when: ShowCondition | None = None
    # The fields of each item of a list or a map. If none are given, they follow from the schema.
    fields: Sequence["Field"] = ()
    choices: Sequence[Any] = ()
    # Suggestions for a text: values with their notes, or one of the sources in assets/editor/names.js.
    suggests: str | Mapping[str, str] = ""
    default: Any = None
    # For a mode: whether only the value `default` means the second choice. Otherwise any value does.
    is_exact: bool = False
    # For an item: whether it is null when it is emptied.
    is_nullable: bool = False
    # For a map: the label and the suggestions of an entry's name, and the name of a new entry.
    name_label: str = "Name"
    name_suggests: str = ""
    new_name: str = "item_{}"

    def only_if(self, condition: ShowCondition | None) -> "Field":
        """Return the field with a further condition for showing it."""
        return structs.replace(self, when={**(self.when or {}), **condition}) if condition else self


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
        "hourly, daily, weekly, monthly, or cron: minute, hour, day, month, weekday. Seconds may go in front.",
        when=SCHEDULE,
        suggests=_CRONS,
    ),
    Field("trigger.every", "or every", "Minutes or hours.", when=SCHEDULE, suggests=DURATIONS),
    Field("trigger.hours", "In the hours", "Such as 8-18.", when=SCHEDULE),
    Field("trigger.weekdays", "On the days", "Such as mon-fri.", when=SCHEDULE),
    Field("trigger.timezone", "Time zone", when=SCHEDULE, suggests="zones"),
]
NOTIFICATIONS = Section(
    "Notifications",
    [
        Field(
            "notify",
            "When it is in trouble, tell",
            widget="mode",
            choices=["Those in the settings", "Its own recipients"],
            default=[],
        ),
        Field(
            "notify",
            "Recipients",
            "Endpoints of the settings and email addresses, separated by commas. Empty means nobody.",
            when={"notify": True},
        ),
    ],
    is_folded=True,
)
