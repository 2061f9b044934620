"""Reading the sections of the settings by their annotations.

Declarations are read by pydantic. Loading that takes 0.1 s, which every command would pay if it read the settings too.
"""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin, get_type_hints

import msgspec

from registry import values
from registry.errors import Invalid, Problem, suggest
from registry.values import Before, Limits

_BOUNDS = {
    "ge": (operator.ge, "greater than or equal to"),
    "gt": (operator.gt, "greater than"),
    "le": (operator.le, "less than or equal to"),
}
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "on", "1"], True)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "off", "0"], False)


class After:
    """Checks or converts a value that has the right type. The function raises ValueError."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self.convert = convert


class Section:
    """An immutable table of the settings. A subclass annotates its members, and gives them their defaults."""

    # The members that were written, and did not take their defaults.
    given: frozenset[str]

    def __init__(self, /, **written: Any) -> None:
        """Raises Invalid with every problem. A member that is None counts as left out."""
        members, problems = self.members(), list[Problem]()
        state = vars(self)
        state["given"] = frozenset(name for name, value in written.items() if value is not None)
        for name, kind in members.items():
            default = getattr(type(self), name, ...)
            if name in self.given:
                state[name] = _read_part(name, kind, written[name], problems)
            elif default is ...:
                problems.append(Problem((name,), values.REQUIRED))
            else:
                # Reading a list or a mapping copies it, and adds what is built in.
                state[name] = _read(kind, default) if isinstance(default, list | dict) else default
        problems += [
            Problem((name,), f"unknown member{suggest(name, members)}") for name in written if name not in members
        ]
        if problems := problems or self.contradictions():
            raise Invalid(problems)

    @classmethod
    @cache
    def members(cls) -> dict[str, Any]:
        """Return each member's name and annotation."""
        return {name: kind for name, kind in get_type_hints(cls, include_extras=True).items() if name != "given"}

    @classmethod
    def parse(cls, written: object) -> Self:
        """Read a mapping of members. Raises Invalid with every problem."""
        if not isinstance(written, dict):
            raise Invalid([Problem((), values.not_a_mapping(cls.members()))])
        return cls(**{str(name): value for name, value in written.items()})

    def contradictions(self) -> list[Problem]:
        """Return the problems among members that are each valid."""
        return []

    def replacing(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self.given} | changes)

    def as_written(self) -> dict[str, Any]:
        """Return the members that were given, as JSON's types and in a form that `parse` accepts."""
        given = {name: value for name, value in self._values().items() if name in self.given and value is not None}
        written: dict[str, Any] = msgspec.to_builtins(
            given, enc_hook=lambda value: value.as_written() if isinstance(value, Section) else str(value)
        )
        return written

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.members()}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(tuple(self._values().values()))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __repr__(self) -> str:
        """Show no values, since an address or a header may hold a secret."""
        return f"<{type(self).__name__} with {sorted(self.given)}>"


def _read_part(at: str | int, kind: Any, value: Any, problems: list[Problem]) -> Any:
    """Read a member or an item. If it is wrong, add to `problems` instead."""
    try:
        return _read(kind, value)
    except Invalid as invalid:
        problems += [replace(problem, at=(at, *problem.at)) for problem in invalid.problems]
    except ValueError as error:
        problems.append(Problem((at,), str(error)))
    return None


def _read_parts(parts: Iterable[tuple[str | int, Any, Any]]) -> dict[str | int, Any]:
    problems: list[Problem] = []
    read = {at: _read_part(at, kind, value, problems) for at, kind, value in parts}
    if problems:
        raise Invalid(problems)
    return read


def _read(kind: Any, value: Any) -> Any:
    """Convert a value to the annotated type. Raises ValueError, or Invalid for problems inside the value."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _read_with_rules(arguments[0], arguments[1:], value)
    if origin in (Union, UnionType):
        # A value that has none of the types yet is read as the last one.
        options = [option for option in arguments if option is not NoneType]
        return value if type(value) in options[:-1] else _read(options[-1], value)
    if origin is Literal:
        return _choice(arguments, value)
    if origin is dict:
        return _read_parts((name, arguments[1], item) for name, item in _of_type(dict, value).items())
    if origin in (list, tuple):
        items = _of_type(list, list(value) if isinstance(value, tuple) else value)
        return origin(_read_parts((place, arguments[0], item) for place, item in enumerate(items)).values())
    if issubclass(kind, Section):
        return value if isinstance(value, kind) else kind.parse(value)
    if kind is str and type(value) in (int, float, Decimal):
        return str(value)
    if kind is bool:
        value = _BOOLEANS.get(str(value).lower())
    return _of_type(kind, value)


def _of_type(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(values.EMPTY if value is None and kind is str else values.WRONG_TYPE[kind])
    return value


def _choice(choices: tuple[str, ...], value: Any) -> Any:
    word = value.strip().lower() if isinstance(value, str) else value
    if word not in choices:
        *others, last = map(repr, choices)
        raise ValueError(values.not_a_choice(f"{', '.join(others)} or {last}", word))
    return word


def _read_with_rules(kind: Any, rules: tuple[Before | Limits | After, ...], value: Any) -> Any:
    for rule in rules:
        if isinstance(rule, Before):
            value = rule.convert(value)
    value = _read(kind, value)
    for rule in rules:
        if isinstance(rule, Limits):
            _require_within(rule.limits, value)
        elif isinstance(rule, After):
            value = rule.convert(value)
    return value


def _require_within(limits: Mapping[str, Any], value: Any) -> None:
    for name, limit in limits.items():
        match name:
            case "ge" | "gt" | "le" if not _BOUNDS[name][0](value, limit):
                raise ValueError(f"should be {_BOUNDS[name][1]} {limit}")
            case "min_length" if len(value) < limit:
                raise ValueError(f"should have at least {limit} items" if value else values.EMPTY)
            case "max_length" if len(value) > limit and isinstance(value, str):
                raise ValueError(f"is longer than {limit} characters")
            case "max_length" if len(value) > limit:
                raise ValueError(values.too_many(len(value), limit))
            # Python's $ would also match before a newline at the end.
            case "pattern" if not re.search(re.sub(r"\$$", r"\\Z", limit), value):
                raise ValueError(f"should match the pattern {limit}")
