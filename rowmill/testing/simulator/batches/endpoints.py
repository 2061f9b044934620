"""What both providers' batch endpoints do alike: create, retrieve, list and cancel."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

import msgspec

from rowmill.testing.simulator.batches.batch import SimulatedBatch
from rowmill.testing.simulator.dialects import SimulatedDialect
from rowmill.testing.simulator.models import Models
from rowmill.testing.simulator.wire import HttpConnection, HttpReply, RequestHead

B = TypeVar("B", bound=SimulatedBatch)

_PAGE = 20


class EndpointError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Endpoints(ABC, Generic[B]):
    """All callers share one account. A key is checked only where the request leads to a model."""

    dialect: ClassVar[SimulatedDialect]
    cursor: ClassVar[str]
    max_page: ClassVar[int]
    too_late_status: ClassVar[int]

    def __init__(self, models: Models) -> None:
        self._models = models
        self._batches: dict[str, B] = {}

    def serve(self, connection: HttpConnection, head: RequestHead, path: list[str], body: bytes) -> None:
        try:
            self._check_head(head)
            if head.method == "POST" and not path:
                self._create(connection, head, body)
            else:
                connection.send(self._reply(head, path))
        except EndpointError as refusal:
            connection.send(self.dialect.error(refusal.status, str(refusal)))

    @abstractmethod
    def _read(self, head: RequestHead, body: bytes) -> B:
        """Raises ValueError for a request that is not in the provider's form."""

    def _check_head(self, head: RequestHead) -> None:
        return

    def _check_queue(self, batch: B) -> None:
        return

    def _create(self, connection: HttpConnection, head: RequestHead, body: bytes) -> None:
        try:
            batch = self._read(head, body)
        except (ValueError, RecursionError) as error:
            raise EndpointError(400, str(error)) from None
        if not batch.model.accepts(self.dialect.key(head)):
            connection.send(self.dialect.wrong_key(head))
            return
        fault = batch.model.create_fault()
        if isinstance(fault, int):
            raise EndpointError(fault, "The batch could not be created.")
        if fault == "lost":
            connection.drop()
            return
        self._check_queue(batch)
        self._batches[batch.id] = batch
        batch.model.counts.batches += 1
        batch.model.batches.append(batch.progress)
        if fault is None:
            connection.send(_json(batch.describe(head)))
        elif fault == "disconnect":
            connection.drop()
        batch.start()

    def _reply(self, head: RequestHead, path: list[str]) -> HttpReply:
        if not path:
            if head.method != "GET":
                raise _unknown(head)
            return self._page(head)
        if (batch := self._batches.get(path[0])) is None:
            raise EndpointError(404, f"No batch found with id '{path[0]}'.")
        if not batch.model.accepts(self.dialect.key(head)):
            return self.dialect.wrong_key(head)
        return self._serve_action(head, batch, path[1:])

    def _serve_action(self, head: RequestHead, batch: B, action: list[str]) -> HttpReply:
        match head.method, action, batch.progress.status:
            case ("GET", [], _) | ("POST", ["cancel"], "cancelled"):
                return _json(batch.describe(head))
            case "POST", ["cancel"], "in_progress":
                return _json(batch.cancel(head))
            case "POST", ["cancel"], _:
                raise EndpointError(self.too_late_status, f"Cannot cancel the batch '{batch.id}', which has ended.")
        raise _unknown(head)

    def _page(self, head: RequestHead) -> HttpReply:
        query, ids = head.query(), list(reversed(self._batches))
        try:
            limit = int(query.get("limit", _PAGE))
        except ValueError:
            limit = 0
        if not 1 <= limit <= self.max_page:
            raise EndpointError(400, f"limit: must be between 1 and {self.max_page}")
        page, has_more = self._slice_page(ids, query, limit)
        data = [self._batches[id].describe(head) for id in page]
        first_id, last_id = (page[0], page[-1]) if page else (None, None)
        return _json({"object": "list", "data": data, "first_id": first_id, "last_id": last_id, "has_more": has_more})

    def _slice_page(self, ids: list[str], query: dict[str, str], limit: int) -> tuple[list[str], bool]:
        start = index_of(query[self.cursor], ids) + 1 if self.cursor in query else 0
        return ids[start : start + limit], start + limit < len(ids)


def index_of(cursor: str, ids: list[str]) -> int:
    if cursor not in ids:
        raise EndpointError(400, f"The cursor '{cursor}' names no batch.")
    return ids.index(cursor)


def _unknown(head: RequestHead) -> EndpointError:
    return EndpointError(404, f"Unknown request URL: {head.method} {head.target}")


def _json(value: object) -> HttpReply:
    return HttpReply(200, msgspec.json.encode(value))
