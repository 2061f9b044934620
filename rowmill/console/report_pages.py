"""Actions whose outcome is a report: verifying, erasing, examining the set-up, notifications, and tokens."""

from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from registry.operations import doctor, erasing, model_checks, notifying, tokens, verify
from registry.state.access import TokenRole
from rowmill.api.guard import gateway_of
from rowmill.console.rendering import page

router = APIRouter()

Text = Annotated[str, Body()]


@router.post("/pipelines/{name}/parts/verify")
def verification(request: Request, name: str, repair: Annotated[bool, Body(embed=True)] = False) -> Response:
    found = gateway_of(request).command(verify.verify, name, repair=repair)
    return page(request, "parts/verification.html", verification=found)


@router.post("/parts/erase")
def erasure(request: Request, table: Text, key: Text) -> Response:
    return page(request, "parts/erasure.html", erased=gateway_of(request).command(erasing.erase, table, key))


@router.get("/parts/doctor")
def findings(request: Request) -> Response:
    return page(request, "parts/findings.html", findings=gateway_of(request).query(doctor.examine))


@router.post("/parts/model-calls")
def model_calls(request: Request) -> Response:
    return page(request, "parts/findings.html", findings=gateway_of(request).command(model_checks.call_models))


@router.get("/parts/notifications")
def notifications(request: Request) -> Response:
    return page(request, "parts/notifications.html", found=gateway_of(request).query(notifying.recent))


@router.post("/parts/test-notifications")
def sent_tests(request: Request) -> Response:
    return page(request, "parts/notifications.html", found=gateway_of(request).command(notifying.send_test))


@router.get("/tokens")
def tokens_(request: Request) -> Response:
    return page(request, "tokens.html", tokens=gateway_of(request).query(tokens.every))


@router.post("/parts/token")
def new_token(request: Request, name: Text, role: Annotated[TokenRole, Body()]) -> Response:
    return page(request, "parts/token.html", made=gateway_of(request).command(tokens.create, name, role))
