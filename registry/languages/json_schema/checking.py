"""Checking a schema that a user wrote, and replacing its references with what they refer to."""

from typing import Any, NoReturn

from registry.errors import Invalid, Location, Problem, suggest

Schema = dict[str, Any]

# OpenAI accepts ten levels, and the answer for a pack of rows takes three of them.
MAX_DEPTH = 7
MAX_PARTS = 2000
# The most items in a list that is kept as rows, or in any list within a value that has a schema.
MAX_ITEMS = 1000
# anyOf and its like add no level to the value, so MAX_DEPTH does not bound them.
_MAX_PATH = 60

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_DEFINITIONS = ("$defs", "definitions")
# The keywords that hold schemas. The first group describes the values one level down.
_FOR_MEMBERS = {
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "contains", "unevaluatedItems"),
}
_FOR_ITSELF = {"anyOf", "oneOf", "allOf", "not", "if", "then", "else", "dependentSchemas"}
_HOLD_MAPPINGS = {"properties", "patternProperties", "dependentSchemas"}
_HOLD_LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_ASSERTIONS = {
    *("type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
}
# These constrain nothing, and are dropped. pydantic writes `discriminator` beside oneOf.
_ANNOTATIONS = {
    *("$schema", "$id", "$comment", "title", "default", "examples"),
    *("deprecated", "readOnly", "writeOnly", "discriminator", *_DEFINITIONS),
}
_KEYWORDS = sorted({"description", "$ref", *_FOR_MEMBERS, *_FOR_ITSELF, *_ASSERTIONS, *_ANNOTATIONS})
_RANGES = (("minimum", "maximum"), ("minLength", "maxLength"), ("minItems", "maxItems"))


def checked(schema: Schema) -> Schema:
    """Return the schema without references and annotations. Raises Invalid with its first problem."""
    resolved: Schema = _Resolver(schema).resolve(schema, (), depth=0, following=())
    return resolved


def types_of(schema: Schema) -> list[str]:
    declared = schema.get("type", [])
    return declared if isinstance(declared, list) else [declared]


def _refuse(at: Location, message: str) -> NoReturn:
    raise Invalid([Problem(at, message)])


class _Resolver:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._parts = 0

    def resolve(self, part: Any, at: Location, *, depth: int, following: tuple[str, ...]) -> Any:
        """`following` holds the references that led to this part."""
        # References can make a short schema enormous.
        self._parts += 1
        if self._parts > MAX_PARTS or len(at) + len(following) > _MAX_PATH:
            _refuse((), f"is too large: a schema may have {MAX_PARTS:,} parts, counting a definition at each use")
        if isinstance(part, bool):
            return part
        if not isinstance(part, dict):
            _refuse(at, "should be a schema, such as {type: string}")
        if depth > MAX_DEPTH or (depth == MAX_DEPTH and {"object", "array"} & set(map(str, types_of(part)))):
            _refuse(at, f"is nested too deeply: a schema may have {MAX_DEPTH} levels of objects and lists")
        _check_keywords(part, at)

        resolved = self._referred_to(part["$ref"], (*at, "$ref"), depth, following) if "$ref" in part else {}
        for keyword, value in part.items():
            if keyword in _FOR_MEMBERS or keyword in _FOR_ITSELF:
                inner_depth = depth + 1 if keyword in _FOR_MEMBERS else depth
                value = self._resolve_all(keyword, value, (*at, keyword), inner_depth, following)
            elif keyword != "description" and keyword not in _ASSERTIONS:
                continue
            if keyword != "description" and resolved.get(keyword, value) != value:
                _refuse((*at, keyword), "is also given by the definition that $ref names; put both under allOf")
            resolved[keyword] = value
        return resolved

    def _resolve_all(self, keyword: str, value: Any, at: Location, depth: int, following: tuple[str, ...]) -> Any:
        def resolve(part: Any, *place: str | int) -> Any:
            return self.resolve(part, (*at, *place), depth=depth, following=following)

        if keyword in _HOLD_MAPPINGS:
            if not isinstance(value, dict):
                _refuse(at, "should be a mapping of names to schemas")
            return {name: resolve(part, name) for name, part in value.items()}
        if keyword in _HOLD_LISTS:
            if not isinstance(value, list) or not value:
                _refuse(at, "should be a list of schemas")
            return [resolve(part, position) for position, part in enumerate(value)]
        return resolve(value)

    def _referred_to(self, reference: Any, at: Location, depth: int, following: tuple[str, ...]) -> Schema:
        if reference == "#" or reference in following:
            _refuse(at, "refers to itself, so its depth has no limit; write out the levels that you need")
        known = {
            f"#/{section}/{name}": (section, name)
            for section in _DEFINITIONS
            if isinstance(self._root.get(section), dict)
            for name in self._root[section]
        }
        if not isinstance(reference, str) or reference not in known:
            _refuse(at, f"should be #/$defs/NAME, for a definition in this schema{suggest(str(reference), known)}")
        section, name = known[reference]
        found = self.resolve(self._root[section][name], (section, name), depth=depth, following=(*following, reference))
        return found if isinstance(found, dict) else {"allOf": [found]}


def _check_keywords(part: Schema, at: Location) -> None:
    """Check one part's own keywords. JSON Schema ignores an unknown keyword, so a typo would enforce nothing."""
    for keyword in part:
        if keyword not in _KEYWORDS and not keyword.startswith("x-"):
            hint = suggest(keyword, _KEYWORDS) or "; an object's fields go under properties"
            _refuse((*at, keyword), f"is not a keyword of JSON Schema{hint}")
    for name in types_of(part):
        if name is None:
            _refuse((*at, "type"), 'needs quotes around "null"')
        if name not in _TYPES:
            _refuse((*at, "type"), f"should be one of {', '.join(_TYPES)}, not {name!r:.40}")
    _check_against_the_standard({k: v for k, v in part.items() if k in _ASSERTIONS or k == "description"}, at)

    if part.get("enum") == []:
        _refuse((*at, "enum"), "is empty, so no value would be valid")
    for low, high in _RANGES:
        if low in part and high in part and part[low] > part[high]:
            _refuse((*at, low), f"is above {high}, so no value would be valid")
    for keyword in ("minItems", "maxItems"):
        if part.get(keyword, 0) > MAX_ITEMS:
            _refuse((*at, keyword), f"is above {MAX_ITEMS:,}, the most items that a list may have")
    if isinstance(properties := part.get("properties"), dict) and not part.get("additionalProperties"):
        for position, name in enumerate(part.get("required", [])):
            if name not in properties and "patternProperties" not in part:
                _refuse((*at, "required", position), f"{name!r} is not among the properties{suggest(name, properties)}")
    if isinstance(patterns := part.get("patternProperties"), dict):
        for pattern in patterns:
            _check_against_the_standard({"pattern": pattern}, (*at, "patternProperties"))


def _check_against_the_standard(assertions: Schema, at: Location) -> None:
    # Imported here, so that commands start as quickly where no declaration has a schema.
    import jsonschema_rs

    try:
        jsonschema_rs.Draft202012Validator(assertions, validate_formats=True, ignore_unknown_formats=False)
    except jsonschema_rs.ValidationError as error:
        is_format = error.instance_path == ["format"]
        advice = "should be a format such as date, date-time, email, uri or uuid"
        _refuse((*at, *error.instance_path), advice if is_format else error.message[:200])
    except ValueError as error:
        _refuse(at, str(error)[:200])
