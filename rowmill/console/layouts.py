"""How a declaration's form is arranged. Types, choices and defaults come from the model's own schema."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from msgspec import Struct, structs

from registry.declarations.model import Declaration

# For each member, the values under which something is shown. `True` and `False` ask whether it is there at all.
When = Mapping[str, Sequence[str] | bool]


class Field(Struct, frozen=True, omit_defaults=True):
    path: str
    label: str
    help: str = ""
    # text, number, select and check follow from the schema. The others are code, json, words, list, map and mode.
    widget: str = ""
    when: When | None = None
    # What each item of a list or a map has.
    fields: Sequence["Field"] = ()
    choices: Sequence[Any] = ()
    # What may be typed, for a text: `tables`, `columns`, `models`, or values with their names.
    suggests: str | Mapping[str, str] = ""
    default: Any = None


class Section(Struct, frozen=True, omit_defaults=True):
    title: str
    fields: Sequence[Field]
    when: When | None = None
    is_folded: bool = False


_LLM, _SQL = {"transform.type": ["llm"]}, {"transform.type": ["sql"]}
_SCHEDULE, _GROUP = {"trigger.kind": ["schedule"]}, {"trigger.kind": ["group"]}
_CRONS = {
    "0 * * * * *": "Every minute",
    "0 */5 * * * *": "Every 5 minutes",
    "0 0 * * * *": "Hourly",
    "0 0 0 * * *": "Daily at midnight",
}
_DURATIONS = {"5m": "5 minutes", "30m": "30 minutes", "1h": "An hour", "1d": "A day"}
_TYPES = dict.fromkeys(("text", "integer", "numeric", "boolean", "date", "jsonb", "text[]"), "")
_FUNCTIONS = dict.fromkeys(("count", "sum", "avg", "min", "max", "bool_or", "stddev"), "")

_DESCRIPTION = Field("description", "Description")
_SOURCE = Field("source", "Source", "The table that it reads.", suggests="tables")
_TARGET = Field("target", "Target", "The table that it writes. It is created when missing.")
_FILTER = Field("filter", "Filter", "A SQL condition over one row. Empty means every row.", "code")
_TIMING = [
    Field(
        "trigger.cron",
        "Schedule",
        "Six fields: second, minute, hour, day, month, weekday.",
        when=_SCHEDULE,
        suggests=_CRONS,
    ),
    Field("trigger.timezone", "Time zone", when=_SCHEDULE),
]
_CAPTURE = Section(
    "Capture by cursor",
    [
        Field(
            "capture.cursor", "Cursor column", "For a view, or a table that may carry no trigger.", suggests="columns"
        ),
        Field("capture.key", "Key columns", widget="words"),
        Field("capture.compare_every", "Compare with the source every", suggests=_DURATIONS),
    ],
    is_folded=True,
)

_ENRICH = [
    Section(
        "Scope",
        [
            _SOURCE,
            _TARGET,
            _DESCRIPTION,
            Field("time_column", "Time column", "For backfills by day.", suggests="columns"),
            _FILTER,
        ],
    ),
    Section(
        "Trigger",
        [
            Field("trigger.kind", "Runs on"),
            *_TIMING,
            Field("trigger.group_by", "Group by", when=_GROUP, suggests="columns"),
            Field("trigger.ready_when.idle", "Ready when it has gone quiet for", when=_GROUP, suggests=_DURATIONS),
            Field("trigger.ready_when.signal", "or a row marks it finished", "A SQL condition.", when=_GROUP),
            Field(
                "trigger.ready_when.max_staleness",
                "or its result is older than",
                "This pays again.",
                when=_GROUP,
                suggests=_DURATIONS,
            ),
            Field("trigger.ready_when.cost_ceiling", "Stop after", "Evaluations of one group in a day.", when=_GROUP),
            Field("trigger.members.limit", "Member limit", "Needed for either of the next two.", when=_GROUP),
            Field("trigger.members.prefer", "Preferred members", "A SQL condition.", when=_GROUP),
            Field("trigger.members.order_by", "Order by", "Such as created_at desc.", "words", _GROUP),
        ],
    ),
    Section(
        "Transform",
        [
            Field("transform.type", "Type"),
            Field("transform.model", "Model", "As provider/model.", when=_LLM, suggests="models"),
            Field(
                "transform.request_template",
                "Request",
                widget="mode",
                when=_LLM,
                choices=["A prompt", "A whole request template"],
                default={},
            ),
            Field(
                "transform.prompt",
                "Prompt",
                "{{name}} is a column or an input. A group needs {{members}}.",
                "code",
                {**_LLM, "transform.request_template": False},
            ),
            Field(
                "transform.request_template",
                "Request template",
                "A chat-completions request, as JSON.",
                "json",
                {**_LLM, "transform.request_template": True},
            ),
            Field("transform.params", "Model parameters", 'JSON, such as {"max_tokens": 50}.', "json", _LLM),
            Field(
                "transform.inputs",
                "Inputs",
                "Needed for a placeholder that names no column, and for each field of a group's members.",
                "map",
                _LLM,
                [Field("column", "Column", suggests="columns"), Field("jsonata", "or JSONata")],
            ),
            Field(
                "transform.outputs",
                "Outputs",
                "One for each column of the target. A model fills them in this order.",
                "list",
                fields=[
                    Field("column", "Target column"),
                    Field("type", "Column type", suggests=_TYPES),
                    Field("expression", "Produced by", when=_SQL),
                    Field("description", "What the model is told", when=_LLM),
                    Field("values", "Allowed values", widget="words", when=_LLM),
                    Field("jsonata", "or refine with JSONata", when=_LLM),
                    Field("nullable", "May be null", when=_LLM),
                ],
            ),
        ],
    ),
    Section(
        "Budget",
        [
            Field(
                "budget",
                "Ceiling",
                "With none of the figures, the default for calls applies.",
                "mode",
                choices=["Limited", "Unlimited"],
                default="unlimited",
            ),
            *(
                Field(f"budget.{member}", label, when={"budget=unlimited": False})
                for member, label in {
                    "calls": "Calls a day",
                    "tokens": "Tokens a day",
                    "usd": "Dollars a day",
                    "monthly_usd": "Dollars a month",
                    "backfill_share": "Share for backfills",
                }.items()
            ),
        ],
        _LLM,
    ),
    Section(
        "Advanced",
        [
            Field("advanced.rows_per_scan", "Rows per scan"),
            Field("advanced.sample_fraction", "Sample fraction", "Above 0 and up to 1."),
            Field("advanced.rows_per_call", "Rows per call", when=_LLM),
            Field("advanced.rate_rpm", "Calls a minute", when=_LLM),
            Field("advanced.rate_tpm", "Tokens a minute", when=_LLM),
            Field("advanced.max_concurrency", "Calls at once", when=_LLM),
        ],
        is_folded=True,
    ),
    _CAPTURE,
]

_FORM = {"sql": False}
_AGGREGATE = [
    Section(
        "Scope",
        [
            _SOURCE,
            _TARGET,
            _DESCRIPTION,
            Field("on_source_delete", "When a source row is deleted"),
            structs.replace(_FILTER, when=_FORM),
        ],
    ),
    Section("Trigger", [Field("trigger.kind", "Runs on", choices=["schedule", "change"]), *_TIMING]),
    Section(
        "Declaration",
        [
            Field("sql", "Mode", widget="mode", choices=["Form", "SQL"], default=""),
            Field("timezone", "Time zone of periods", when=_FORM),
            Field("sql", "Statement", "One INSERT INTO target (columns) SELECT … GROUP BY ….", "code", {"sql": True}),
            Field(
                "group_by",
                "Group keys",
                widget="list",
                when=_FORM,
                fields=[
                    Field("column", "Column", suggests="columns"),
                    Field("period", "Period"),
                    Field("expression", "or an expression"),
                    Field("as", "Alias"),
                ],
            ),
            Field(
                "measures",
                "Measures",
                widget="list",
                when=_FORM,
                fields=[
                    Field("name", "Name"),
                    Field("function", "Function", suggests=_FUNCTIONS),
                    Field("column", "Column", suggests="columns"),
                    Field("where", "Only over rows where"),
                    Field("expression", "or an expression"),
                    Field("distinct", "Distinct"),
                ],
            ),
        ],
    ),
    _CAPTURE,
]

_WIDGETS = {"integer": "number", "number": "number", "boolean": "check"}


@cache
def of(kind: str) -> list[Section]:
    schema = Declaration.model_json_schema()

    def resolved(part: dict[str, Any]) -> dict[str, Any]:
        while "anyOf" in part:
            part = part["anyOf"][0] | {"default": part.get("default")}
        return schema["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else part

    def filled(field: Field, within: dict[str, Any]) -> Field:
        for member in field.path.split("."):
            within = resolved(within["properties"][member])
        if field.widget == "mode":
            return field
        item = resolved(within.get("items") or within["additionalProperties"]) if field.fields else {}
        return structs.replace(
            field,
            widget=field.widget or ("select" if "enum" in within else _WIDGETS.get(within["type"], "text")),
            choices=field.choices or within.get("enum", ()),
            default=within.get("default"),
            fields=[filled(each, item) for each in field.fields],
        )

    sections = {"enrich": _ENRICH, "aggregate": _AGGREGATE}[kind]
    return [
        structs.replace(section, fields=[filled(field, schema) for field in section.fields]) for section in sections
    ]
