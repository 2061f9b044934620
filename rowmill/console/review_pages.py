"""The tabs that show a target's results: Rows, Groups and Search.

Live refresh fetches a tab again every few seconds. So whatever is costly to read is a part, which the tab loads itself.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Body, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from registry.errors import NotFound, RowmillError
from registry.operations import browsing, explaining, groups, row_counts, row_pages, searching, versions
from registry.operations.row_filters import RowFilter, RowMark
from rowmill.api.guard import gateway_of
from rowmill.console import figures
from rowmill.console.overview_pages import Blank
from rowmill.console.pipeline_pages import tab
from rowmill.console.rendering import page
from rowmill.gateway.routes import route_of

router = APIRouter(prefix="/pipelines/{name}")

_GROUPS_PER_PAGE = 50


@dataclass(frozen=True)
class RowsAddress:
    """All that the address of the Rows tab says about the rows to show."""

    search: str = ""
    filter: Annotated[tuple[str, ...], Query()] = ()
    mark: Annotated[RowMark | None, Blank] = None
    sort: str = ""
    ascending: bool = False
    # Whether to take long over the rows, and over the counts.
    thorough: bool = False
    exact: bool = False
    after: str = ""
    before: str = ""

    @property
    def wanted(self) -> RowFilter:
        return RowFilter(self.search or None, list(self.filter), self.mark)

    @property
    def is_narrowed(self) -> bool:
        return bool(self.search or self.filter or self.mark)

    def fields(self) -> Iterator[tuple[str, str]]:
        for name, value in vars(self).items():
            for each in value if isinstance(value, tuple) else [value]:
                if each:
                    yield name, "true" if each is True else each

    @property
    def link(self) -> str:
        return f"?{urlencode(list(self.fields()))}"

    def changed(self, **changes: Any) -> "RowsAddress":
        """Other rows or another order start on the first page, and with a quick look."""
        return replace(replace(self, after="", before="", thorough=False, exact=False), **changes)

    def with_filter(self, test: str) -> "RowsAddress":
        return self.changed(filter=tuple(dict.fromkeys([*self.filter, test])))

    def without_filter(self, test: str) -> "RowsAddress":
        return self.changed(filter=tuple(each for each in self.filter if each != test))


Address = Annotated[RowsAddress, Depends()]


@router.get("/rows")
def rows(request: Request, name: str, address: Address, column: str = "", test: str = "", value: str = "") -> Response:
    layout = gateway_of(request).query(browsing.layout, name)
    if column:
        # The form has sent a new filter in three fields.
        if test.startswith("is "):
            address = address.with_filter(f"{column} {test}")
        elif value:
            address = address.with_filter(f"{column}{test}{value}")
        return RedirectResponse(address.link, 303)
    return tab(request, name, "rows", layout=layout, address=address)


@router.get("/parts/rows")
def row_table(request: Request, name: str, address: Address) -> Response:
    found = gateway_of(request).query(
        row_pages.find,
        name,
        address.wanted,
        sort=address.sort or None,
        ascending=address.ascending,
        after=address.after or None,
        before=address.before or None,
        thorough=address.thorough,
    )
    return page(request, "parts/rows.html", found=found, address=address, read_at=datetime.now(UTC))


@router.get("/parts/row-counts")
def counts(request: Request, name: str, address: Address) -> Response:
    gateway = gateway_of(request)
    counted = gateway.query(row_counts.count, name, address.wanted, thorough=address.exact)
    return page(request, "parts/row_counts.html", counts=counted, address=address, figures=figures)


@router.get("/parts/row")
def row(
    request: Request, name: str, key: str, members: Annotated[int, Query(ge=1, le=browsing.MAX_MEMBERS)] = 200
) -> Response:
    gateway, group = gateway_of(request), None
    layout, explanation = gateway.query(browsing.layout, name), gateway.query(explaining.explain, name, key)
    if layout.has_members:
        with suppress(NotFound):
            group = gateway.query(browsing.members, name, key, members)
    can_show_more = members < browsing.MAX_MEMBERS
    return page(
        request,
        "parts/row.html",
        row=explanation,
        key=key,
        layout=layout,
        group=group,
        can_show_more=can_show_more,
        most_members=browsing.MAX_MEMBERS,
    )


@router.get("/search")
def search(request: Request, name: str) -> Response:
    gateway_of(request).principal.require(route_of(searching.search).role)
    # A search can cost a call, so a link on another site only fills the form.
    return tab(request, name, "search", may_search=request.headers.get("sec-fetch-site") != "cross-site")


@router.post("/parts/matches")
def matches(
    request: Request,
    name: str,
    text: Annotated[str, Body(max_length=searching.MAX_QUERY_CHARACTERS)],
    where: Annotated[str, Body()] = "",
    limit: Annotated[int, Body(ge=1, le=1000)] = 10,
) -> Response:
    try:
        found = gateway_of(request).query(searching.search, name, text, where=where, limit=limit)
    except RowmillError as error:
        return page(request, "parts/matches.html", matches=[], problem=str(error))
    return page(request, "parts/matches.html", matches=found, problem=None)


@router.get("/groups")
def groups_(
    request: Request,
    name: str,
    key: str = "",
    state: Annotated[groups.GroupState | None, Blank] = None,
    after: str | None = None,
) -> Response:
    gateway = gateway_of(request)
    paging = gateway.page(_GROUPS_PER_PAGE, groups.page, name, state=state, prefix=key or None, after=after)
    found = paging.items
    if key and not (found or state or after):
        # A whole key may be spelled in another way, such as a UUID in capitals.
        with suppress(RowmillError):
            found = [gateway.query(groups.show, name, key)]
    rule = gateway.query(versions.show, name, deployed=True)["trigger"]["ready_when"]
    return tab(request, name, "groups", groups=found, rule=rule, paging=paging)


@router.get("/parts/group")
def group(request: Request, name: str, key: str) -> Response:
    gateway, result = gateway_of(request), None
    found = gateway.query(groups.show, name, key)
    if gateway.may(explaining.explain):
        with suppress(NotFound):
            result = gateway.query(explaining.explain, name, key)
    return page(request, "parts/group.html", name=name, group=found, result=result)
