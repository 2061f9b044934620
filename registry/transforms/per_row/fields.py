"""Converting one field of an answer to its output: a value, a list, a record, or a document that follows a schema."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from registry.errors import counted
from registry.languages.json_schema.strict import strict_form
from registry.languages.json_schema.validating import Validator
from registry.plans.recipes import Output
from registry.transforms.per_row.values import BadValue, Converter, json_value, value_converter

# Parses JSON that was written as a string. Raises ValueError.
TextParser = Callable[[str], Any]


def output_converter(output: Output, parse_text: TextParser | None = None) -> Converter:
    """Return a function that validates and converts an output's value, and raises BadValue.

    Pass `parse_text` for a model's answer, which gives JSON as a string where the provider can enforce no schema.
    """
    if output.fields is not None:
        convert = _record(output.fields, parse_text)
    elif output.schema is not None:
        convert = _document(output.schema, None if strict_form(output.schema) else parse_text)
    elif output.is_json_text and parse_text:
        convert = _json_text(parse_text, is_nullable=output.nullable)
    else:
        convert = _within(value_converter(output), output.minimum, output.maximum)
    if output.shape.array:
        convert = _list_of(convert, output.min_items or 0, output.item_limit)
    return (lambda value: None if value is None else convert(value)) if output.nullable else convert


def _within(convert: Converter, minimum: float | None, maximum: float | None) -> Converter:
    if minimum is None and maximum is None:
        return convert
    low, high = (None if bound is None else Decimal(str(bound)) for bound in (minimum, maximum))

    def convert_within(value: Any) -> Any:
        number = convert(value)
        if low is not None and Decimal(str(number)) < low:
            raise BadValue(f"should be at least {minimum}")
        if high is not None and Decimal(str(number)) > high:
            raise BadValue(f"should be at most {maximum}")
        return number

    return convert_within


def _list_of(convert: Converter, fewest: int, most: int | None) -> Converter:
    def convert_list(values: Any) -> list[Any]:
        if not isinstance(values, list):
            raise BadValue("should be a list")
        if len(values) < fewest:
            raise BadValue(f"should have at least {counted(fewest, 'item')}, and has {len(values)}")
        if most is not None and len(values) > most:
            raise BadValue(f"should have at most {counted(most, 'item')}, and has {len(values):,}")
        return [convert(value) for value in values]

    return convert_list


def _record(fields: list[Output], parse_text: TextParser | None) -> Converter:
    converters = [(field.column, output_converter(field, parse_text)) for field in fields]

    def convert_record(record: Any) -> dict[str, Any]:
        if not isinstance(record, dict):
            raise BadValue(f"should hold an object with {', '.join(field.column for field in fields)}")
        converted = {}
        for name, convert in converters:
            if name not in record:
                raise BadValue(f"holds an object without {name}")
            try:
                converted[name] = convert(record[name])
            except BadValue as error:
                raise BadValue(f"holds an object whose {name} {error}") from None
        return converted

    return convert_record


def _document(schema: dict[str, Any], parse_text: TextParser | None) -> Converter:
    validator = Validator(schema)

    def convert_document(value: Any) -> Any:
        if parse_text and isinstance(value, str):
            # Text that is not JSON is valid only if the schema allows a string.
            with suppress(ValueError):
                value = parse_text(value)
        json_value(value)
        try:
            return validator.valid(value)
        except ValueError as error:
            raise BadValue(f"does not follow its schema: {error}") from None

    return convert_document


def _json_text(parse_text: TextParser, *, is_nullable: bool) -> Converter:
    def convert_text(value: Any) -> Any:
        try:
            value = parse_text(value) if isinstance(value, str) else value
        except ValueError:
            raise BadValue("should be valid JSON, written as a string") from None
        return None if value is None and is_nullable else json_value(value)

    return convert_text
