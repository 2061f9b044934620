"""Keeping a console page from acting on a later pipeline of the same name, whose generations start at 1 again."""

import re
from datetime import datetime

from starlette.requests import Request

from registry.db.database import Database
from registry.errors import BadUsage, NotFound
from registry.state import pipelines
from rowmill.gateway.routes import PREFIX

# A pipeline's page sends the pipeline's name, a space, and the time at which it was created.
HEADER = "x-shown-pipeline"

_PIPELINE_IN_PATH = re.compile(rf"(?:{re.escape(PREFIX)})?/pipelines/([^/]+)")


def require_same(db: Database, request: Request) -> None:
    """Raise NotFound if the request is for the pipeline that its page shows, and another one has that name now."""
    name, _, created = request.headers.get(HEADER, "").partition(" ")
    asked = _PIPELINE_IN_PATH.match(request.scope["path"])
    if not asked or asked[1] != name:
        return
    try:
        created_at = datetime.fromisoformat(created)
    except ValueError:
        raise BadUsage(f"{HEADER} should be a pipeline's name and the time of its creation") from None
    with db.transaction() as tx:
        current = pipelines.find(tx, name)
    if current and current.created_at != created_at:
        raise NotFound(f"the {name} that this page shows has been deleted, and its name is in use again")
