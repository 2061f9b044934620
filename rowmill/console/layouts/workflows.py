"""The forms of SQL pipelines and jobs. A step's fields follow from its model, so a new kind of step needs none."""

from msgspec import structs

from registry.kinds.job.step import Step
from registry.kinds.job.steps import STEP_TYPES
from rowmill.console.layouts.fields import DESCRIPTION, DURATIONS, ITEM, NOTIFICATIONS, TIMING, Field, Section
from rowmill.console.layouts.schemas import FormSchema

_AFTER, _CHANGE = {"trigger.kind": ["after"]}, {"trigger.kind": ["change"]}
_TRIGGER = [
    DESCRIPTION,
    Field("trigger.kind", "Runs on"),
    # These two mean the same, so the form shows the one that is written.
    Field(
        "trigger.pipeline",
        "After",
        "A job or a SQL pipeline that has succeeded, or another pipeline that has caught up.",
        when=_AFTER | {"trigger.job": False},
        suggests="pipelines",
    ),
    Field("trigger.job", "After", when=_AFTER | {"trigger.job": True}, suggests="pipelines"),
    Field("trigger.tables", "Changes of", "Tables, separated by commas. By default those that it reads.", when=_CHANGE),
    Field("trigger.settle", "Wait until they are quiet for", "Such as 30s.", when=_CHANGE, suggests=DURATIONS),
    *TIMING,
]
_VARIABLES = Section(
    "Variables",
    [Field("vars", "Variables", "Each is {{ vars.name }}.", "map", fields=[Field(ITEM, "Value")])],
    is_folded=True,
)
_LIMITS = Section(
    "Limits of a run",
    [Field(f"limits.{unit}", unit.capitalize()) for unit in ("seconds", "rows", "bytes")],
    is_folded=True,
)
_STATEMENTS, _STAGES = {"stages": False}, {"stages": True}

SQL = [
    Section(
        "Trigger",
        [
            *_TRIGGER,
            Field("stages", "Written as", widget="mode", choices=["Statements", "Sources and stages"], default=[]),
        ],
    ),
    Section(
        "Statements",
        [
            Field(
                "sql", "SQL", "CREATE OR REFRESH TABLE name [KEY (…) [KEEP ROWS]] AS …; Ctrl-Space completes.", "sql"
            ),
            Field("files", "Files", widget="map", fields=[Field(ITEM, "Text", widget="sql")], new_name="file_{}.sql"),
        ],
        _STATEMENTS,
    ),
    Section(
        "Sources and stages",
        [
            Field(
                "sources",
                "Sources",
                "The stages read each by its name.",
                "map",
                fields=[
                    Field("table", "Table", suggests="tables"),
                    Field("trigger_on_update", "Run when it is updated"),
                    Field(
                        "run_mapping", "Run values that an update gives", widget="map", fields=[Field(ITEM, "Column")]
                    ),
                ],
            ),
            Field(
                "stages",
                "Stages",
                widget="list",
                when=_STAGES,
                fields=[Field("name", "Name"), Field("sql", "SQL", widget="sql")],
            ),
        ],
        _STAGES,
    ),
    Section(
        "Destination",
        [
            Field("destination.table", "Table", "The last stage is written there."),
            Field(
                "destination.mode",
                "Write mode",
                "overwrite removes the rows that a run does not give, and merge keeps them.",
            ),
            Field("destination.key", "Key columns", widget="words"),
            Field("destination.partition_by", "Partition columns", widget="words"),
            Field(
                "destination.where",
                "Replace only rows where",
                widget="expression",
                when={"destination.mode": ["overwrite"]},
            ),
            Field(
                "destination.on",
                "or match rows on",
                "Such as target.id = source.id.",
                "expression",
                when={"destination.mode": ["merge"]},
            ),
        ],
        _STAGES,
    ),
    Section(
        "Checks before publishing",
        [
            Field(
                "validate",
                "Checks",
                "If one fails, the run leaves the old tables.",
                name_label="Table, view or stage",
                name_suggests="parts",
            )
        ],
        is_folded=True,
    ),
    _VARIABLES,
    _LIMITS,
    NOTIFICATIONS,
]

JOB = [
    Section("Trigger", [*_TRIGGER, Field("overlap", "While another run is going")]),
    Section(
        "Parameters",
        [Field("parameters", "Parameters", "Each is {{ run.name }}.", "map", fields=[Field(ITEM, "Default")])],
        is_folded=True,
    ),
    _VARIABLES,
    _LIMITS,
    NOTIFICATIONS,
]


def steps() -> Section:
    name, type_, depends_on, when = FormSchema(Step).fields()
    own = [
        field.only_if({".type": [kind]})
        for kind, model in STEP_TYPES.items()
        for field in FormSchema(model).fields(besides=Step.model_fields)
    ]
    own.sort(key=lambda field: field.widget in ("sql", "plain", "prompt", "json", "list", "map"))
    fields = [name, structs.replace(type_, widget="select", choices=list(STEP_TYPES)), when, *own, depends_on]
    return Section("Steps", [Field("steps", "Steps", "They run one at a time, in this order.", "list", fields=fields)])
