"""Calling operations as somebody, with the types that the operations themselves have."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from registry.db.database import Database
from registry.operations.arguments import PAGE
from registry.state.access import Principal
from rowmill.gateway.routes import Route, route_of

P = ParamSpec("P")
R = TypeVar("R")


class Gateway(ABC):
    @abstractmethod
    def call(self, route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def query(self, operation: Callable[Concatenate[Database, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.call(route_of(operation), args, kwargs)
        return result

    def command(self, operation: Callable[Concatenate[Database, str, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """For an operation that records who acted."""
        result: R = self.call(route_of(operation), args, kwargs)
        return result

    def every(
        self, operation: Callable[Concatenate[Database, P], list[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[R]:
        """The items of all pages."""
        route, paging = route_of(operation), dict[str, Any](limit=PAGE)
        while True:
            page = self.call(route, args, kwargs | paging)
            yield from page
            if len(page) < PAGE:
                return
            paging |= next_page(route, page)


def next_page(route: Route, page: Sequence[Any]) -> dict[str, Any]:
    assert route.cursor
    argument, member = route.cursor
    position = getattr(page[-1], member)
    return {argument: position if argument == "before" else str(position)}


class DirectGateway(Gateway):
    """In this process, on the database itself."""

    def __init__(self, db: Database, principal: Principal) -> None:
        self.db, self.principal = db, principal

    def may(self, operation: Callable[..., Any]) -> bool:
        return self.principal.has(route_of(operation).role)

    def call(self, route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.principal.require(route.role)
        actor = [self.principal.actor] * ("actor" in inspect.signature(route.operation).parameters)
        return route.operation(self.db, *actor, *args, **kwargs)
