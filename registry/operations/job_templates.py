"""Templates, which build the usual shapes of job from a few names."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from registry.db.database import Database
from registry.errors import BadUsage, NotFound, suggest
from registry.kinds.drafts import Draft, draft_from
from registry.operations import versions
from registry.operations.versions import Saved

_Values = Mapping[str, str]
_Steps = list[dict[str, Any]]


class TemplateField(Struct, frozen=True):
    name: str
    meaning: str
    is_required: bool = True


class JobTemplate(Struct, frozen=True):
    name: str
    title: str
    fields: list[TemplateField]


def _incremental_load(name: str, values: _Values) -> _Steps:
    source = {field: values.get(field) for field in ("connection", "table", "cursor")}
    panel = {"title": "Rows", "chart": "number", "sql": "SELECT count(*) FROM data"}
    return [
        {"name": "changed", "type": "refresh", **source},
        *_kept_and_validated("changed", values.get("target") or values["table"].rpartition(".")[2], values["key"]),
        {"name": "board", "type": "dashboard", "input": "sound", "dashboard": name, "panels": [panel]},
    ]


def _table_from_a_file(name: str, values: _Values) -> _Steps:
    return [
        {"name": "file", "type": "fetch", "url": values["url"], "format": values.get("format")},
        *_kept_and_validated("file", values["target"], values["key"]),
    ]


def _kept_and_validated(rows: str, table: str, key: str) -> _Steps:
    return [
        {"name": "keep", "type": "upsert", "input": rows, "table": table, "key": _listed(key)},
        {"name": "sound", "type": "validate", "input": "keep", "not_null": _listed(key), "min_rows": 1},
    ]


def _check_a_table(name: str, values: _Values) -> _Steps:
    key = _listed(values["key"])
    rules = {
        "not_null": list(dict.fromkeys(key + _listed(values.get("not_null", "")))),
        "unique": [key],
        "rules": [values["rule"]] if "rule" in values else None,
    }
    return [
        {"name": "rows", "type": "read", "table": values["table"]},
        {"name": "sound", "type": "validate", "input": "rows", "min_rows": 1, **rules},
    ]


def _email_a_report(name: str, values: _Values) -> _Steps:
    message = {"to": values["to"], "subject": values.get("subject", name), "body": "The rows are attached."}
    return [{"name": "send", "type": "email", **message, "attach": values["sql"]}]


def _retrain_with_a_gate(name: str, values: _Values) -> _Steps:
    model = values.get("model", name)
    method = {
        "label": _listed(values["label"]),
        "features": _listed(values.get("features", "")) or None,
        "algorithm": values.get("algorithm", "random_forest"),
    }
    gate = {"evaluation": "score", "baseline": "served_score", "conditions": _listed(values["conditions"])}
    return [
        {"name": "examples", "type": "read", "table": values["table"]},
        {"name": "parts", "type": "split", "input": "examples", "test": 0.2},
        {"name": "fit", "type": "train", "input": "parts", **method, "save_as": model},
        {"name": "score", "type": "evaluate", "input": "parts", "model": "fit"},
        {"name": "served", "type": "use_model", "model": model, "optional": True},
        {"name": "served_score", "type": "evaluate", "input": "parts", "model": "served"},
        {"name": "good", "type": "quality_gate", **gate},
        {"name": "ship", "type": "package", "model": "fit", "approved_by": "good"},
    ]


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


class _Entry(NamedTuple):
    title: str
    steps: Callable[[str, _Values], _Steps]
    fields: list[TemplateField]


_KEY = TemplateField("key", "The columns that identify a row, separated by commas")
_CRON = TemplateField("cron", "A schedule, such as daily. Without one, the job runs when it is started", False)
_TEMPLATES = {
    "check_a_table": _Entry(
        "Check a table, and fail if it is empty or a row breaks a rule",
        _check_a_table,
        [
            TemplateField("table", "The table to check"),
            _KEY,
            TemplateField("not_null", "Other columns that must have a value, separated by commas", False),
            TemplateField("rule", "A SQL condition that no row may make false, such as total >= 0", False),
        ],
    ),
    "email_a_report": _Entry(
        "Email the rows of a query as a CSV file",
        _email_a_report,
        [
            TemplateField("sql", "The SELECT that gives the rows"),
            TemplateField("to", "Email addresses, separated by commas"),
            TemplateField("subject", "By default the job's name", False),
        ],
    ),
    "incremental_load": _Entry(
        "Load the new and changed rows of another database",
        _incremental_load,
        [
            TemplateField("connection", "A connection of the settings"),
            TemplateField("table", "The table to read there"),
            _KEY,
            TemplateField("cursor", "A column that rises with each change, such as updated_at", False),
            TemplateField("target", "The table to keep here. By default it has the same name", False),
        ],
    ),
    "retrain_with_a_gate": _Entry(
        "Retrain a model, and approve it only if it is good enough and no worse than before",
        _retrain_with_a_gate,
        [
            TemplateField("table", "The table of examples"),
            TemplateField("label", "The column to predict"),
            TemplateField("conditions", "What a version must reach, such as accuracy >= 0.9 or rmse <= 60"),
            TemplateField("features", "The columns to learn from, separated by commas. By default the others", False),
            TemplateField("algorithm", "By default random_forest", False),
            TemplateField("model", "The model's name. By default the job's", False),
        ],
    ),
    "table_from_a_file": _Entry(
        "Keep a table current from a file",
        _table_from_a_file,
        [
            TemplateField("url", "The file's address"),
            TemplateField("target", "The table to keep"),
            _KEY,
            TemplateField("format", "csv, tsv, xlsx, json, jsonl or parquet, if the address does not tell", False),
        ],
    ),
}
TEMPLATES = {name: JobTemplate(name, entry.title, [*entry.fields, _CRON]) for name, entry in _TEMPLATES.items()}


def catalog(db: Database) -> list[JobTemplate]:
    """List the templates for jobs, each with the fields that it takes."""
    return list(TEMPLATES.values())


def create(db: Database, actor: str, template: str, name: str, values: dict[str, str]) -> Saved:
    """Save a new job as a draft, from a template and the values of its fields."""
    return versions.create(db, actor, draft_of(template, name, values))


def draft_of(template: str, name: str, values: _Values) -> Draft:
    """Build a job's declaration. Raises RowmillError."""
    if template not in TEMPLATES:
        raise NotFound(f"there is no template {template!r:.60}; the templates are {', '.join(TEMPLATES)}")
    fields = {field.name: field for field in TEMPLATES[template].fields}
    given = {field: value.strip() for field, value in values.items() if value.strip()}
    if unknown := sorted(values.keys() - fields.keys()):
        hint = suggest(unknown[0], fields) or f"; it takes {', '.join(fields)}"
        raise BadUsage(f"{template} has no field {unknown[0]!r:.60}{hint}")
    if missing := [field for field in fields.values() if field.is_required and field.name not in given]:
        raise BadUsage("\n".join([f"{template} needs:", *(f"  {field.name}: {field.meaning}" for field in missing)]))
    trigger = {"kind": "schedule", "cron": given["cron"]} if "cron" in given else None
    entry = _TEMPLATES[template]
    return draft_from(
        {"name": name, "kind": "job", "description": entry.title, "trigger": trigger, "steps": entry.steps(name, given)}
    )
