"""Calling operations on behalf of a user, with the operations' own argument and result types."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from registry.db.database import Database
from registry.operations.arguments import PAGE
from registry.state.access import Principal
from rowmill.client.paging import PageCursor
from rowmill.gateway.routes import Route, cursor_of, route_of

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class ListPage(Generic[R]):
    """One page of a list. `next_page` holds the argument that fetches the next page, if this page is full."""

    items: list[R]
    cursor: PageCursor
    next_page: dict[str, Any] | None


class Gateway(ABC):
    """Calls the functions of `registry.operations`, supplying the database and the actor."""

    @abstractmethod
    def call(self, route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def query(self, operation: Callable[Concatenate[Database, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call an operation that takes no actor."""
        result: R = self.call(route_of(operation), args, kwargs)
        return result

    def command(self, operation: Callable[Concatenate[Database, str, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call an operation that records its actor in the audit trail."""
        result: R = self.call(route_of(operation), args, kwargs)
        return result

    def every(
        self, operation: Callable[Concatenate[Database, P], list[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[R]:
        """Yield the items of all pages of a list."""
        route = route_of(operation)
        return cursor_of(operation).every(lambda **arguments: self.call(route, args, arguments), kwargs, PAGE)

    def page(
        self, limit: int, operation: Callable[Concatenate[Database, P], list[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> ListPage[R]:
        """Fetch one page of a list."""
        items, cursor = self.call(route_of(operation), args, kwargs | {"limit": limit}), cursor_of(operation)
        return ListPage(items, cursor, cursor.next_page(items, limit))


class DirectGateway(Gateway):
    """Checks the principal's role, and calls the operation in this process."""

    def __init__(self, db: Database, principal: Principal) -> None:
        self.db, self.principal = db, principal

    def may(self, operation: Callable[..., Any]) -> bool:
        return self.principal.has(route_of(operation).role)

    def call(self, route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.principal.require(route.role)
        if any(kwargs.get(name) for name in route.admin_arguments):
            self.principal.require("admin")
        if "actor" in inspect.signature(route.operation).parameters:
            args = (self.principal.actor, *args)
        return route.operation(self.db, *args, **kwargs)
