"""Calling operations through the HTTP API, with no database login."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import msgspec

from registry.errors import InvalidDeclarations, RowmillError
from rowmill.client.transport import ApiError, ApiTransport
from rowmill.gateway import failures
from rowmill.gateway.gateway import Gateway
from rowmill.gateway.routes import Route
from rowmill.gateway.signatures import DRAFTS_PARAMETER, signature_of


class RemoteGateway(Gateway):
    def __init__(self) -> None:
        try:
            self.transport = ApiTransport()
        except ApiError as error:
            raise RowmillError(error.message) from None

    def call(self, route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        signature = signature_of(route)
        values = signature.flatten(args, kwargs)
        path = re.sub(r"\{(\w+)[^}]*\}", lambda found: quote(str(values.pop(found[1])), safe=""), route.path)
        try:
            return self.transport.call(
                route.method, path, values[signature.whole_body] if signature.whole_body else values, signature.result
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

            # Only this side knows the files and lines.
            if faults := [
                (d, refusal.problems[d.declaration.name]) for d in args[0] if d.declaration.name in refusal.problems
            ]:
                raise invalid_drafts(faults)
        raise refusal
