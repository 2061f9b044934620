"""Converting between an operation's Python parameters and the flat JSON arguments of HTTP and MCP."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, get_type_hints

from msgspec import NODEFAULT, Struct, structs

from registry.errors import Invalid, Problem
from rowmill.gateway.routes import Route

if TYPE_CHECKING:
    from registry.kinds.drafts import Draft

REQUIRED = inspect.Parameter.empty
# The parameters that take a declaration, changed fields and a list of drafts. The first two are a request's whole body.
DECLARATION_PARAMETER, CHANGES_PARAMETER, DRAFTS_PARAMETER = "declaration", "changes", "drafts"
DECLARATIONS = "declarations"


@dataclass(frozen=True)
class Argument:
    """One flat argument. A parameter whose type is a struct has an argument for each field."""

    name: str
    type: Any
    default: Any
    # The operation's parameter that this argument supplies, or is a field of.
    parameter: str


class Signature:
    """The flat arguments and the result type of a route, read from its operation's type hints."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._signature = inspect.signature(route.operation)
        self._types = get_type_hints(route.operation, include_extras=True)
        self.result: Any = self._types["return"]
        self.takes_actor = "actor" in self._signature.parameters
        self._parameters = list(self._signature.parameters.values())[1 + self.takes_actor :]
        self.in_path: list[str] = re.findall(r"\{(\w+)", route.path)
        self.arguments = [argument for parameter in self._parameters for argument in self._flat(parameter)]
        self.whole_body = next(
            (
                argument.name
                for argument in self.arguments
                if argument.name in (DECLARATION_PARAMETER, CHANGES_PARAMETER)
            ),
            None,
        )
        self.summary = " ".join((inspect.getdoc(route.operation) or "").split("\n\n")[0].split())

    def _flat(self, parameter: inspect.Parameter) -> list[Argument]:
        name, type_ = parameter.name, self._types[parameter.name]
        if name in (DECLARATION_PARAMETER, DRAFTS_PARAMETER):
            return (
                [Argument(DECLARATIONS, list[dict[str, Any]], REQUIRED, name)]
                if name == DRAFTS_PARAMETER
                else [Argument(name, dict[str, Any], REQUIRED, name)]
            )
        if isinstance(type_, type) and issubclass(type_, Struct):
            return [
                Argument(field.name, field.type, REQUIRED if field.default is NODEFAULT else field.default, name)
                for field in structs.fields(type_)
            ]
        if f"{{{name}}}" in self.route.path:
            return [Argument(name, str, REQUIRED, name)]
        return [Argument(name, type_, parameter.default, name)]

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Convert a Python call, without its database and actor, to flat arguments."""
        values: dict[str, Any] = {}
        for name, value in self._signature.replace(parameters=self._parameters).bind(*args, **kwargs).arguments.items():
            if name == DRAFTS_PARAMETER:
                values[DECLARATIONS] = [draft.as_written() for draft in value]
            elif isinstance(value, Struct):
                values |= structs.asdict(value)
            else:
                values[name] = value.as_written() if name == DECLARATION_PARAMETER else value
        return values

    def gather(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert flat arguments to the operation's keyword arguments. Raises RowmillError."""
        kwargs: dict[str, Any] = {}
        for parameter in self._parameters:
            name, type_ = parameter.name, self._types[parameter.name]
            given = {
                argument.name: values[argument.name]
                for argument in self.arguments
                if argument.parameter == name and argument.name in values
            }
            if name == DRAFTS_PARAMETER:
                kwargs[name] = _drafts(given[DECLARATIONS])
            elif name == DECLARATION_PARAMETER:
                named = {"name": values["name"]} if "name" in values else {}
                kwargs[name] = _draft(named | given[name])
            elif isinstance(type_, type) and issubclass(type_, Struct):
                kwargs[name] = type_(**given)
            else:
                kwargs |= given
        return kwargs


def _draft(written: Any) -> "Draft":
    from registry.kinds.drafts import draft_from

    return draft_from(written)


def _drafts(declarations: Sequence[Any]) -> list["Draft"]:
    drafts, problems = [], []
    for position, written in enumerate(declarations):
        try:
            drafts.append(_draft(written))
        except Invalid as invalid:
            problems += [
                Problem((DECLARATIONS, position, *problem.at), problem.message) for problem in invalid.problems
            ]
    if problems:
        raise Invalid(problems)
    return drafts


signature_of = cache(Signature)
