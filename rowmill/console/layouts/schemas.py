"""Deriving a form's fields from a declaration's JSON schema."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgspec import structs

from registry.validation import Document
from rowmill.console.layouts.fields import ITEM, Field, Section

SchemaNode = dict[str, Any]

_BY_TYPE = {"integer": "number", "number": "number", "boolean": "check"}
# What the schema cannot tell about a field, by the field's name.
_HINTS = {
    field.path: field
    for field in [
        Field(ITEM, "Value"),
        Field("sql", "SQL", widget="sql"),
        Field("attach", "Attach", "A SELECT, whose rows are attached.", "sql"),
        Field("where", "Where", widget="expression"),
        Field("code", "Code", widget="plain"),
        Field("body", "Body", widget="prompt"),
        Field("url", "URL"),
        Field("table", "Table", suggests="tables"),
        Field("pipeline", "Pipeline", suggests="pipelines"),
        Field("job", "Job", suggests="pipelines"),
        Field("input", "Input", suggests="steps"),
        Field("evaluation", "Evaluation", suggests="steps"),
        Field("baseline", "Baseline", suggests="steps"),
        Field("approved_by", "Approved by", suggests="steps"),
        Field("depends_on", "Depends on", name_suggests="steps"),
        Field("ranges", "Ranges", name_label="Column"),
        Field("preprocess", "Preprocess", name_label="Column"),
        Field("unique", "Unique", widget="list", fields=[Field(ITEM, "Columns that are unique together")]),
        Field("rules", "Rules", widget="list", fields=[Field(ITEM, "SQL condition", widget="condition")]),
        Field("conditions", "Conditions", widget="list", fields=[Field(ITEM, "Condition", "Such as accuracy >= 0.9.")]),
    ]
}


class FormSchema:
    def __init__(self, model: type[Document]) -> None:
        self._whole = model.model_json_schema()

    def _resolved(self, part: SchemaNode) -> SchemaNode:
        """Follow a reference, or take the first of several forms."""
        while "anyOf" in part:
            is_nullable = {"type": "null"} in part["anyOf"]
            part = part["anyOf"][0] | {"default": part.get("default"), "is_nullable": is_nullable}
        return self._whole["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else part

    def _item(self, part: SchemaNode) -> SchemaNode:
        """Return the schema of a list's or a map's items. An item that has no fields is its own field ITEM."""
        item = self._resolved(part.get("items") or part["additionalProperties"])
        return item if "properties" in item else {"properties": {ITEM: item}}

    def filled_sections(self, sections: Iterable[Section]) -> list[Section]:
        """Complete the fields of a layout, and give each the condition of its section."""
        return [
            Section(
                section.title,
                [self.filled(field.only_if(section.when)) for field in section.fields],
                is_folded=section.is_folded,
            )
            for section in sections
        ]

    def filled(self, field: Field, within: SchemaNode | None = None) -> Field:
        """Complete a field with the widget, the choices, the default and its items' fields from the schema."""
        part = within or self._whole
        for segment in field.path.split("."):
            part = self._resolved(part["properties"][segment])
        if field.widget in ("mode", "values"):
            return field
        widget, children = field.widget or self._widget(part), []
        if widget in ("list", "map"):
            item = self._item(part)
            children = [self.filled(child, item) for child in field.fields] or self.fields(item)
        return structs.replace(
            field,
            widget=widget,
            choices=field.choices or part.get("enum", ()),
            default=part.get("default"),
            is_nullable=part.get("is_nullable", False),
            fields=children,
        )

    def _widget(self, part: SchemaNode) -> str:
        if "enum" in part:
            return "select"
        if part.get("type") == "array":
            item = self._resolved(part["items"])
            return "list" if item.get("type") in ("array", "object") else "words"
        if part.get("type") == "object":
            is_typed = isinstance(values := part.get("additionalProperties"), dict) and self._resolved(values)
            return "map" if is_typed else "json"
        return _BY_TYPE.get(part.get("type", ""), "text")

    def paths(self, within: SchemaNode | None = None) -> Iterator[str]:
        """Yield the dotted path of each field that needs a control."""
        for name, part in (within or self._whole)["properties"].items():
            if "properties" in (resolved := self._resolved(part)):
                yield from (f"{name}.{path}" for path in self.paths(resolved))
            else:
                yield name

    def fields(self, within: SchemaNode | None = None, *, besides: Collection[str] = ()) -> list[Field]:
        """Return a form field for each field that has no layout, other than those at or below the paths `besides`."""
        return [
            self.filled(_HINTS.get(path) or Field(path, path.replace("_", " ").replace(".", ": ").capitalize()), within)
            for path in self.paths(within)
            if path not in besides and path.partition(".")[0] not in besides
        ]
