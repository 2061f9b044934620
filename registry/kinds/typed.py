"""The classes of `rowmill.declarations`, with which users write declarations in Python.

Each is a subclass of a model that parses declarations, and they are found by following the models' fields. So a new
field, model or type of step needs no work here.
"""

import sys
from collections.abc import Iterator, Mapping
from functools import cache
from keyword import iskeyword
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, get_args

from pydantic import PrivateAttr, ValidationError

from registry.errors import Invalid, Location, Problem
from registry.kinds import registered
from registry.kinds.job.step import Step
from registry.kinds.job.steps import STEP_TYPES
from registry.validation import Document, invalid_from

_NAMES_OF_KINDS = {"enrich": "Enrichment", "aggregate": "Rollup"}
_NAMES_OF_MODELS = {"FollowTrigger": "Trigger", "MemberChoice": "Members"}


class TypedModel(NamedTuple):
    model: type[Document]
    # The field that the class's name stands for: a declaration's `kind`, or a step's `type`.
    implied: dict[str, str]


class Typed(Document):
    """The base of the classes. Making an instance validates its fields, and raises Invalid with every problem."""

    implied: ClassVar[dict[str, str]] = {}
    # The file in which the instance was made, and the line of each part of it that was made in that file.
    _path: Path = PrivateAttr()
    _lines: dict[Location, int] = PrivateAttr()

    def __init__(self, /, **fields: Any) -> None:
        caller = sys._getframe(1)
        path, lines = Path(caller.f_code.co_filename), dict[Location, int]({(): caller.f_lineno})
        # `as` cannot be the name of an argument, so it is written `as_`.
        named = {name[:-1] if name.endswith("_") and iskeyword(name[:-1]) else name: v for name, v in fields.items()}
        for field, value in self.implied.items():
            if named.setdefault(field, value) != value:
                raise Invalid([Problem((field,), f"a {type(self).__name__} is always {value}; leave {field} out")])
        written = _as_written(named, (), path, lines)
        if "kind" in self.implied:
            written = registered.load(self.implied["kind"]).inline_files(path.parent, written)
        try:
            super().__init__(**written)
        except ValidationError as error:
            raise invalid_from(error) from None
        self._path, self._lines = path, lines

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Typed) and type(self) is type(other) and self.as_written() == other.as_written()

    def __hash__(self) -> int:
        return hash(type(self))

    @property
    def origin(self) -> tuple[Path, dict[Location, int]]:
        """The file and the lines in which this was written."""
        return self._path, self._lines


def _as_written(value: Any, at: Location, path: Path, lines: dict[Location, int]) -> Any:
    """Convert a value to what a YAML file would hold, and add the lines of its typed parts to `lines`."""
    if isinstance(value, Typed) and value.origin[0] == path:
        lines |= {(*at, *within): line for within, line in value.origin[1].items()}
    if isinstance(value, Document):
        return value.as_written()
    if isinstance(value, Mapping):
        return {name: _as_written(item, (*at, name), path, lines) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_written(item, (*at, position), path, lines) for position, item in enumerate(value)]
    return fspath(value) if isinstance(value, PathLike) else value


def models() -> dict[str, TypedModel]:
    """Every model that a declaration can hold, by the name of its class in `rowmill.declarations`."""
    found = {
        _NAMES_OF_KINDS.get(name, kind.declaration_type.__name__): TypedModel(kind.declaration_type, {"kind": name})
        for name, kind in registered.load_all().items()
    }
    for name, step in STEP_TYPES.items():
        found[f"{name.title().replace('_', '')}Step"] = TypedModel(step, {"type": name})
    unvisited = [typed.model for typed in found.values()]
    while unvisited:
        for part in _parts(unvisited.pop()):
            name = _NAMES_OF_MODELS.get(part.__name__, part.__name__.removesuffix("Declaration"))
            if name not in found:
                found[name] = TypedModel(part, {})
                unvisited.append(part)
            elif found[name].model is not part:
                raise TypeError(f"two models would be named {name}")
    return dict(sorted(found.items()))


def _parts(model: type[Document]) -> Iterator[type[Document]]:
    """The models that a model's fields hold. Steps are left out, since each type of step has a class of its own."""
    model.model_rebuild()
    hints = [field.annotation for field in model.model_fields.values()]
    while hints:
        hint = hints.pop()
        hints += get_args(hint)
        if isinstance(hint, type) and issubclass(hint, Document) and hint is not Step:
            yield hint


@cache
def classes() -> dict[str, type[Typed]]:
    """The classes of `rowmill.declarations`, by name."""
    return {
        name: type(
            name, (Typed, model), {"__module__": "rowmill.declarations", "__doc__": model.__doc__, "implied": implied}
        )
        for name, (model, implied) in models().items()
    }
