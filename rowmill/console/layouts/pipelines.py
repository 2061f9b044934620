"""The forms of enrich and aggregate pipelines."""

from rowmill.console.layouts.fields import DESCRIPTION, DURATIONS, ITEM, NOTIFICATIONS, TIMING, Field, Section

_LLM, _SQL = {"transform.type": ["llm"]}, {"transform.type": ["sql"]}
_PYTHON = {"transform.type": ["python"]}
_LLM_OR_PYTHON = {"transform.type": ["llm", "python"]}
_EMBEDDING = {"transform.type": ["embedding"]}
_PREDICT = {"transform.type": ["predict"]}
_WITH_MODEL = {"transform.type": ["llm", "embedding"]}
_WITH_CALLS = {"transform.type": ["llm", "python", "embedding", "predict"]}
_WITH_OUTPUTS = {"transform.type": ["llm", "python", "sql", "predict"]}
_FOR_PRICED = ("tokens", "usd", "monthly_usd")
_GROUP = {"trigger.kind": ["group"]}
TYPES = dict.fromkeys(("text", "integer", "numeric", "boolean", "date", "jsonb", "text[]"), "")
_FUNCTIONS = dict.fromkeys(("count", "sum", "avg", "min", "max", "bool_or", "stddev"), "")

_SOURCE = Field("source", "Source", "The table that it reads.", suggests="tables")
_TARGET = Field("target", "Target", "The table that it writes. It is created when missing.")
FILTER = Field("filter", "Filter", "A SQL condition over one row. Empty means every row.", "condition")
_LOOKUPS = Field(
    "lookups",
    "Lookups",
    "Related tables with at most one row for each source row. Read their columns as name.column.",
    "map",
    fields=[
        Field("table", "Table", suggests="tables"),
        Field(
            "on",
            "Joined on",
            "Name each column of its key. Without any, its foreign key is used.",
            "map",
            fields=[Field(ITEM, "Given by", suggests="columns")],
            name_label="Its column",
        ),
    ],
)
_CAPTURE = Section(
    "Capture by cursor",
    [
        Field(
            "capture.cursor", "Cursor column", "For a view, or a table that may carry no trigger.", suggests="columns"
        ),
        Field("capture.key", "Key columns", widget="words"),
        Field("capture.compare_every", "Compare with the source every", suggests=DURATIONS),
    ],
    is_folded=True,
)


ALLOWED_VALUES = Field(
    "values",
    "Allowed values",
    "One on each line.",
    "values",
    fields=[Field(ITEM, "What it means", is_nullable=True)],
    name_label="Value",
    new_name="value_{}",
)
_IS_COLUMN = {".table": False}
_IS_ANSWERED, _IS_LIST = _LLM_OR_PYTHON | _IS_COLUMN, _LLM_OR_PYTHON | {".table": True}
_LIMITS_OF_A_VALUE = [
    ALLOWED_VALUES.only_if(_IS_ANSWERED),
    Field("min", "Minimum", when=_IS_ANSWERED),
    Field("max", "Maximum", when=_IS_ANSWERED),
    Field("nullable", "May be null", when=_IS_ANSWERED),
    Field("schema", "JSON Schema", "For a jsonb column.", "json", _IS_ANSWERED),
]
_OUTPUT = [
    Field("table", "Kept as", widget="mode", when=_LLM_OR_PYTHON, choices=["A column", "Rows"], default=""),
    Field("table", "Child table", "It is created when missing.", when=_IS_LIST),
    Field("column", "Target column", when=_IS_COLUMN, suggests="free_columns"),
    Field("type", "Column type", when=_IS_COLUMN, suggests=TYPES),
    Field("expression", "Produced by", widget="expression", when=_SQL),
    Field("label", "Label", "Needed if the model predicts several.", when=_PREDICT),
    Field("confidence", "The prediction's probability", when=_PREDICT),
    Field("probability_of", "or that of the class", when=_PREDICT),
    Field("description", "What the model is told", when=_LLM),
    Field("jsonata", "Refine with JSONata", when=_IS_ANSWERED),
    Field("min_items", "Fewest items", "For an array or a list.", when=_LLM_OR_PYTHON),
    Field("max_items", "Most items", when=_LLM_OR_PYTHON),
    *_LIMITS_OF_A_VALUE,
    Field(
        "outputs",
        "Columns of the child table",
        widget="list",
        when=_IS_LIST,
        fields=[
            Field("column", "Child column"),
            Field("type", "Child column's type", suggests=TYPES),
            Field("description", "What the model is told", when=_LLM),
            Field("min_items", "Fewest items", "For an array."),
            Field("max_items", "Most items"),
            *_LIMITS_OF_A_VALUE,
        ],
    ),
]

_TRIGGER_OF_ROWS = [
    Field(
        "trigger.settle",
        "Wait until a row is quiet for",
        "Such as 5s. A row that is being edited is then computed once.",
        when={"trigger.kind": ["change"]},
    ),
    Field("trigger.group_by", "Group by", when=_GROUP, suggests="columns"),
    Field("trigger.ready_when.idle", "Ready when it has gone quiet for", when=_GROUP, suggests=DURATIONS),
    Field("trigger.ready_when.signal", "or a row marks it finished", "A SQL condition.", "expression", _GROUP),
    Field(
        "trigger.ready_when.max_staleness",
        "or its result is older than",
        "This pays again.",
        when=_GROUP,
        suggests=DURATIONS,
    ),
    Field("trigger.ready_when.cost_ceiling", "Stop after", "Evaluations of one group in a day.", when=_GROUP),
    Field("trigger.members.limit", "Member limit", "Needed for either of the next two.", when=_GROUP),
    Field("trigger.members.prefer", "Preferred members", "A SQL condition.", "expression", _GROUP),
    Field("trigger.members.order_by", "Order by", "Such as created_at desc.", "words", _GROUP),
]

ENRICH = [
    Section(
        "Scope",
        [
            _SOURCE,
            _TARGET,
            DESCRIPTION,
            Field("time_column", "Time column", "For backfills by day.", suggests="columns"),
            _LOOKUPS,
            FILTER,
        ],
    ),
    Section(
        "Trigger",
        [
            Field("trigger.kind", "Runs on"),
            *TIMING,
            *_TRIGGER_OF_ROWS,
        ],
    ),
    Section(
        "Transform",
        [
            Field("transform.type", "Type"),
            Field("transform.model", "Model", "As provider/model.", when=_WITH_MODEL, suggests="models"),
            Field("transform.model", "Trained model", "A name, or name@version to pin one.", when=_PREDICT),
            Field("transform.fallback", "Fallback models", "Asked in order while the model is unavailable.", when=_LLM),
            Field("transform.reasoning", "Reasoning", "Models that can reason do, unless this is none.", when=_LLM),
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
                "prompt",
                {**_LLM, "transform.request_template": False},
            ),
            Field(
                "transform.request_template",
                "Request template",
                "A chat-completions request, as JSON.",
                "json",
                {**_LLM, "transform.request_template": True},
            ),
            Field("transform.params", "Model parameters", 'JSON, such as {"max_tokens": 8000}.', "json", _LLM),
            Field("transform.function", "Function", "As package.module:function.", when=_PYTHON),
            Field("transform.version", "Version", "Raising it makes the written rows stale.", when=_PYTHON),
            Field(
                "transform.text", "Text", "What is embedded. {{name}} is a column or an input.", "prompt", _EMBEDDING
            ),
            Field("transform.dimensions", "Dimensions", "Empty means the model's own.", when=_EMBEDDING),
            Field("transform.split.max_characters", "Characters a passage", "Empty means no split.", when=_EMBEDDING),
            Field("transform.split.max_tokens", "or tokens a passage", when=_EMBEDDING),
            Field("transform.split.overlap", "Overlap", "In the same unit.", when=_EMBEDDING),
            Field("transform.index", "Build an HNSW index", when=_EMBEDDING),
            Field(
                "transform.inputs",
                "Inputs",
                "A function's arguments, a feature or placeholder that names no column, or a group member's field.",
                "map",
                _WITH_CALLS,
                [
                    Field("column", "Column", suggests="columns"),
                    Field("jsonata", "or JSONata"),
                    Field("as", "Shown as", when=_LLM),
                ],
            ),
            Field(
                "transform.outputs",
                "Outputs",
                "One for each column of the target. A model fills them in this order.",
                "list",
                _WITH_OUTPUTS,
                fields=_OUTPUT,
            ),
            Field(
                "write_back",
                "Write back",
                "Outputs that are also copied to the source's columns of the same names.",
                "words",
                _WITH_OUTPUTS,
            ),
        ],
    ),
    Section(
        "Budget",
        [
            Field(
                "budget",
                "Ceiling",
                "With none of the figures, a model has the default for calls.",
                "mode",
                choices=["Limited", "Unlimited"],
                default="unlimited",
                is_exact=True,
            ),
            *(
                Field(
                    f"budget.{field}",
                    label,
                    when={"budget=unlimited": False} | (_WITH_MODEL if field in _FOR_PRICED else {}),
                )
                for field, label in {
                    "calls": "Calls a day",
                    "tokens": "Tokens a day",
                    "usd": "Dollars a day",
                    "monthly_usd": "Dollars a month",
                    "backfill_share": "Share for backfills",
                }.items()
            ),
        ],
        _WITH_CALLS,
    ),
    Section(
        "Distillation",
        [
            Field(
                "transform.distill.tolerance",
                "Tolerance",
                "A small local model answers the easy rows, and at most this share of all rows differ. Such as 0.05.",
            ),
            Field("transform.distill.encoder", "Encoder", "A local embedding model, or none to read only words."),
        ],
        _LLM,
        is_folded=True,
    ),
    Section(
        "Advanced",
        [
            Field("advanced.rows_per_scan", "Rows per scan"),
            Field("advanced.sample_fraction", "Sample fraction", "Above 0 and up to 1."),
            Field("advanced.rows_per_call", "Rows per call", when=_WITH_MODEL),
            Field("advanced.rate_rpm", "Calls a minute", when=_WITH_CALLS),
            Field("advanced.rate_tpm", "Tokens a minute", when=_WITH_MODEL),
            Field("advanced.max_concurrency", "Calls at once", when=_WITH_CALLS),
            Field("advanced.max_group_characters", "Characters of a group", when=_LLM | _GROUP),
        ],
        is_folded=True,
    ),
    _CAPTURE,
    NOTIFICATIONS,
]

GROUP_KEYS = Field(
    "group_by",
    "Group keys",
    fields=[
        Field("column", "Column", suggests="columns"),
        Field("period", "Period"),
        Field("timezone", "Time zone of the period", when={".period": True}, suggests="zones"),
        Field("expression", "or an expression", widget="expression"),
        Field("as", "Alias"),
    ],
)
MEASURES = Field(
    "measures",
    "Measures",
    fields=[
        Field("name", "Name"),
        Field("function", "Function", suggests=_FUNCTIONS),
        Field("column", "Column", suggests="columns"),
        Field("where", "Only over rows where", widget="expression"),
        Field("expression", "or an expression", widget="expression"),
        Field("distinct", "Distinct"),
    ],
)

# What only an enrichment's trigger may have.
ONLY_FOR_ROWS = {field.path for field in _TRIGGER_OF_ROWS}

_FORM = {"sql": False}
AGGREGATE = [
    Section(
        "Scope",
        [
            _SOURCE,
            _TARGET,
            DESCRIPTION,
            Field("on_source_delete", "When a source row is deleted"),
            _LOOKUPS.only_if(_FORM),
            FILTER.only_if(_FORM),
        ],
    ),
    Section("Trigger", [Field("trigger.kind", "Runs on", choices=["schedule", "change"]), *TIMING]),
    Section(
        "Declaration",
        [
            Field("sql", "Mode", widget="mode", choices=["Form", "SQL"], default=""),
            Field("timezone", "Time zone of periods", when=_FORM, suggests="zones"),
            Field(
                "sql",
                "Statement",
                "One INSERT INTO target (columns) SELECT …. It may join, and have HAVING.",
                "sql",
                {"sql": True},
            ),
            Field(
                "group_by",
                "Rows",
                widget="mode",
                when=_FORM,
                choices=["One for each group", "One grand total"],
                default=[],
                is_exact=True,
            ),
            GROUP_KEYS.only_if(_FORM),
            MEASURES.only_if(_FORM),
            Field(
                "having", "Only groups where", "A SQL condition over keys, measures or aggregates.", "condition", _FORM
            ),
        ],
    ),
    _CAPTURE,
    NOTIFICATIONS,
]
