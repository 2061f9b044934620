"""Deriving a form's fields from a declaration's JSON schema."""

from typing import Any

from msgspec import structs

from registry.validation import Document
from rowmill.console.layouts.fields import Field

SchemaNode = dict[str, Any]

_BY_TYPE = {"integer": "number", "number": "number", "boolean": "check"}
_BY_NAME = {
    "sql": "sql",
    "attach": "sql",
    "code": "code",
    "body": "code",
    "rules": "lines",
    "conditions": "lines",
    "unique": "json",
}
_LABELS = {"sql": "SQL", "url": "URL"}


class FormSchema:
    def __init__(self, model: type[Document]) -> None:
        self._whole = model.model_json_schema()

    def _resolved(self, part: SchemaNode) -> SchemaNode:
        while "anyOf" in part:
            part = part["anyOf"][0] | {"default": part.get("default")}
        return self._whole["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else part

    def _item(self, part: SchemaNode) -> SchemaNode:
        """Return the schema of a list's or map's items. A map's entry is a pair, so a plain value is its field `1`."""
        item = self._resolved(part.get("items") or part["additionalProperties"])
        return item if "properties" in item or "items" in part else {"properties": {"1": item}}

    def filled(self, field: Field, within: SchemaNode | None = None) -> Field:
        """Complete a field with the widget, the choices and the default from the schema."""
        part = within or self._whole
        for segment in field.path.split("."):
            part = self._resolved(part["properties"][segment])
        if field.widget == "mode":
            return field
        return structs.replace(
            field,
            widget=field.widget or ("select" if "enum" in part else _BY_TYPE.get(part["type"], "text")),
            choices=field.choices or part.get("enum", ()),
            default=part.get("default"),
            fields=[self.filled(child, self._item(part)) for child in field.fields],
        )

    def fields(self, within: SchemaNode | None = None) -> list[Field]:
        """Return a form field for each field of a model that has no layout of its own."""
        within = within or self._whole
        return [
            self.filled(self._field(name, self._resolved(part)), within) for name, part in within["properties"].items()
        ]

    def _field(self, name: str, part: SchemaNode) -> Field:
        label = "Value" if name == "1" else _LABELS.get(name, name.replace("_", " ").capitalize())
        if name in _BY_NAME or part["type"] not in ("array", "object"):
            return Field(name, label, widget=_BY_NAME.get(name, ""), suggests="tables" if name == "table" else "")
        if "properties" not in (item := self._item(part)):
            return Field(name, label, widget="words")
        return Field(name, label, widget="list" if part["type"] == "array" else "map", fields=self.fields(item))
