"""Calling operations through the HTTP API, with no database login."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from registry.errors import InvalidDeclarations, RowmillError
from rowmill.client.transport import ApiError, ApiTransport
from rowmill.gateway import failures
from rowmill.gateway.gateway import Gateway
from rowmill.gateway.routes import Route
from rowmill.gateway.signatures import DRAFTS_PARAMETER, signature_of


class RemoteGateway(Gateway):
    """Calls operations through the client's transport, and raises the errors that a direct call would raise."""

    def __init__(self) -> None:
        try:
            self.transport = ApiTransport()
        except ApiError as error:
            raise RowmillError(error.message) from None

    def call(self, route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        signature = signature_of(route)
        values = signature.flatten(args, kwargs)
        try:
            return self.transport.call(
                route.method, route.path_template, values, signature.result, signature.whole_body
            )
        except ApiError as error:
            refusal = failures.to_exception(
                error.code, error.message, msgspec.convert(error.problems, list[failures.ProblemReport])
            )
        if (
            args
            and isinstance(refusal, InvalidDeclarations)
            and any(each.parameter == DRAFTS_PARAMETER for each in signature.arguments)
        ):
            from registry.kinds.drafts import invalid_drafts

            # The server never saw the declarations' files, so their paths and lines are added here.
            if faults := [
                (d, refusal.problems[d.declaration.name]) for d in args[0] if d.declaration.name in refusal.problems
            ]:
                raise invalid_drafts(faults)
        raise refusal
