"""The JSON Schema of declaration files, with which editors complete and check them.

pydantic describes the form that a declaration has once it is parsed. A file may also hold shorthands, `${NAME}` and
empty fields. Those follow from the models too, so a new field or shorthand needs no work here.
"""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from registry.kinds import registered
from registry.kinds.job.steps import STEP_TYPES
from registry.validation import Document

_DIALECT = "http://json-schema.org/draft-07/schema#"
_VARIABLE = {"type": "string", "pattern": r"\$\{\w+\}"}
_NUMBER_AS_TEXT = r"^\s*[-+]?[0-9.][0-9_.eE+-]*\s*$|\$\{\w+\}"
# What a validator that runs before parsing may take in place of a value of each type.
_SHORTHANDS = {"array": ["string"], "object": ["string", "array"], "string": ["boolean"]}
_FILE_FIELDS = {
    "$schema": {"type": "string", "description": "Where an editor finds this schema. Rowmill ignores it."},
    "generation": {"type": "integer", "description": "The generation that this edit is based on."},
}


class _AsWritten(GenerateJsonSchema):
    """Describes what a model accepts from a file."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        parsed = super().function_before_schema(schema)
        if "properties" in parsed:
            return parsed
        first = parsed.get("anyOf", [parsed])[0]
        type_ = first.get("type")
        if type_ in ("integer", "number"):
            return {"type": ["string", type_ if first is parsed else "number"], "pattern": _NUMBER_AS_TEXT}
        shorthands = {"type": _SHORTHANDS.get(type_[0] if isinstance(type_, list) else type_, ["string"])}
        one_item = [first["items"]] if "$ref" in first.get("items", {}) else []
        return {"anyOf": [parsed, shorthands, *one_item]}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        model = super().model_schema(schema)
        fields = model["properties"]
        validators = schema["cls"].__pydantic_decorators__.model_validators
        own = validators.keys() - Document.__pydantic_decorators__.model_validators.keys()
        written = model | {"properties": {name: _or_unfilled(field) for name, field in fields.items()}}
        if not any(validators[name].info.mode == "before" for name in own):
            return written
        # One word stands for such a model's kind, or else for a name.
        return {"anyOf": [written, {"enum": fields["kind"]["enum"]} if "kind" in fields else {"type": "string"}]}


def _or_unfilled(field: JsonSchemaValue) -> JsonSchemaValue:
    """Let a field be empty, or hold a variable."""
    default = {"default": field.pop("default")} if field.get("default") is not None else {}
    field.pop("default", None)
    forms = field["anyOf"] if field.keys() == {"anyOf"} else [field]
    return {"anyOf": [*(form for form in forms if form != {"type": "null"}), _VARIABLE, {"type": "null"}]} | default


def _chosen_by(field: str, references: Mapping[str, JsonSchemaValue]) -> JsonSchemaValue:
    """A mapping whose `field` says which schema applies. Unlike `oneOf`, that gives editors one error to show."""
    return {
        "type": "object",
        "required": ["name", field],
        "properties": {field: {"enum": list(references)}},
        "allOf": [
            {"if": {"properties": {field: {"const": value}}, "required": [field]}, "then": reference}
            for value, reference in references.items()
        ],
    }


def declaration_schema() -> JsonSchemaValue:
    kinds = {name: kind.declaration_type for name, kind in registered.load_all().items()}
    references, whole = models_json_schema(
        [(model, "validation") for model in dict.fromkeys([*kinds.values(), *STEP_TYPES.values()])],
        ref_template="#/definitions/{model}",
        schema_generator=_AsWritten,
    )
    definitions = whole["$defs"]

    def fields_of(kind: str) -> JsonSchemaValue:
        name = references[kinds[kind], "validation"]["$ref"].rpartition("/")[2]
        fields: JsonSchemaValue = definitions[name]["properties"]
        return fields

    for kind in kinds:
        fields_of(kind).update(_FILE_FIELDS)
    step = _chosen_by("type", {name: references[model, "validation"] for name, model in STEP_TYPES.items()})
    fields_of("job")["steps"] = _or_unfilled({"type": "array", "items": step})
    declaration = _chosen_by("kind", {name: references[model, "validation"] for name, model in kinds.items()})
    return {"$schema": _DIALECT, "title": "A Rowmill declaration", **declaration, "definitions": definitions}
