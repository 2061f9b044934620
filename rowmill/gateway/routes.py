"""Every operation, with its address below /api/v1 and the least role that may use it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from registry.state.access import TokenRole
from rowmill.client.paging import PageCursor

PREFIX = "/api/v1"


@dataclass(frozen=True)
class Route:
    """An operation's name, HTTP address and required role."""

    # The name of the client's method, and the OpenAPI operation id.
    name: str
    address: str
    # `module.function` in `registry.operations`, which is imported on first use so that commands start quickly.
    function: str
    role: TokenRole
    # Set for a paged list.
    cursor: PageCursor | None = None
    # Whether the operation may hold its thread for many seconds.
    is_slow: bool = False
    # The keyword arguments that only an admin may give, because they can reveal any column of a source.
    admin_arguments: tuple[str, ...] = ()

    @property
    def method(self) -> str:
        return self.address.split()[0]

    @property
    def path(self) -> str:
        return self.address.split()[1]

    @property
    def path_template(self) -> str:
        """The path without the router's converters, such as `:int`."""
        return re.sub(r":\w+\}", "}", self.path)

    @property
    def operation(self) -> Callable[..., Any]:
        module, name = self.function.split(".")
        found: Callable[..., Any] = getattr(import_module(f"registry.operations.{module}"), name)
        return found


_PIPELINE = "/pipelines/{name}"
_BY_NAME, _BY_ID = PageCursor("after", "name"), PageCursor("before", "id")

ROUTES = [
    # Declarations
    Route("pipelines", "GET /pipelines", "listing.summaries", "viewer", _BY_NAME),
    Route("create", "POST /pipelines", "versions.create", "admin"),
    Route("show", f"GET {_PIPELINE}", "versions.show", "viewer"),
    Route("put", f"PUT {_PIPELINE}", "versions.put", "admin"),
    Route("update", f"PATCH {_PIPELINE}", "versions.update", "admin"),
    Route("delete", f"DELETE {_PIPELINE}", "removal.delete", "admin"),
    Route("summary", f"GET {_PIPELINE}/summary", "listing.summary", "viewer"),
    Route("history", f"GET {_PIPELINE}/history", "versions.history", "viewer", PageCursor("before", "generation")),
    Route("deploy", f"POST {_PIPELINE}/deploy", "applying.deploy", "admin", is_slow=True),
    Route("rollback", f"POST {_PIPELINE}/rollback", "applying.rollback", "admin", is_slow=True),
    Route("save", "POST /save", "versions.save", "admin"),
    Route("apply", "POST /apply", "applying.apply", "admin", is_slow=True),
    Route("templates", "GET /templates", "job_templates.catalog", "viewer"),
    Route("create_from_template", "POST /templates", "job_templates.create", "admin"),
    Route("lineage", "GET /lineage", "overview.lineage", "viewer"),
    Route("audit", "GET /audit", "audit_trail.trail", "viewer", _BY_ID),
    Route("audit_of", f"GET {_PIPELINE}/audit", "audit_trail.trail", "viewer", _BY_ID),
    # Looking before running
    Route("tables", "GET /tables", "browsing.tables", "admin"),
    Route("table_rows", "GET /tables/rows", "table_samples.first_rows", "admin", is_slow=True),
    Route("draft_for_table", "GET /tables/draft", "first_drafts.for_table", "admin", is_slow=True),
    Route("diff", "POST /diff", "diffing.diff", "admin", is_slow=True),
    Route("diff_saved", f"GET {_PIPELINE}/diff", "diffing.diff_saved", "admin", is_slow=True),
    Route("preview", f"GET {_PIPELINE}/preview", "preview.preview", "admin", is_slow=True),
    Route("estimate", f"GET {_PIPELINE}/estimate", "estimating.estimate", "operator", is_slow=True),
    Route("try_rows", f"POST {_PIPELINE}/try", "trying.try_rows", "admin", is_slow=True),
    Route("evaluate", f"POST {_PIPELINE}/evaluations", "evaluating.evaluate", "reviewer", is_slow=True),
    # A declaration can read any table, so only an admin may bring one.
    Route(
        "evaluate_against",
        f"POST {_PIPELINE}/evaluations/against",
        "evaluating.evaluate_against",
        "admin",
        is_slow=True,
    ),
    Route("evaluations", f"GET {_PIPELINE}/evaluations", "evaluating.past", "viewer", _BY_ID),
    # Control
    Route("enable", f"POST {_PIPELINE}/enable", "control.enable", "admin", is_slow=True),
    Route("disable", f"POST {_PIPELINE}/disable", "control.disable", "admin"),
    Route("resume", f"POST {_PIPELINE}/resume", "control.resume", "operator"),
    Route("resume_all", "POST /resume", "control.resume_all", "operator"),
    Route("scan", f"POST {_PIPELINE}/scan", "control.scan", "admin"),
    Route("wait_step", f"POST {_PIPELINE}/wait", "waiting.step", "operator", is_slow=True),
    Route("verify", f"POST {_PIPELINE}/verify", "verify.verify", "admin", is_slow=True),
    Route("purge_answers", f"POST {_PIPELINE}/answers/purge", "purging.purge_answers", "admin", is_slow=True),
    # Reports
    Route("statuses", "GET /status", "status.statuses", "operator", _BY_NAME),
    Route("status", f"GET {_PIPELINE}/status", "status.status", "operator"),
    Route("rows", f"GET {_PIPELINE}/rows", "browsing.rows", "reviewer", PageCursor("after", "position")),
    Route("target_layout", f"GET {_PIPELINE}/rows/layout", "browsing.layout", "reviewer"),
    Route("group_members", f"GET {_PIPELINE}/group/members", "browsing.members", "reviewer"),
    # The text of a search is in the body, which keeps it out of access logs.
    Route("find_rows", f"POST {_PIPELINE}/rows/find", "row_pages.find", "reviewer", is_slow=True),
    Route("count_rows", f"POST {_PIPELINE}/rows/count", "row_counts.count", "reviewer", is_slow=True),
    Route(
        "search", f"POST {_PIPELINE}/search", "searching.search", "reviewer", is_slow=True, admin_arguments=("where",)
    ),
    Route("trends", "GET /trends", "trends.series", "operator"),
    Route("spend", "GET /spend", "spend.report", "operator"),
    Route("fleet", "GET /fleet", "overview.overview", "operator"),
    Route("doctor", "GET /doctor", "doctor.examine", "operator", is_slow=True),
    Route("call_models", "POST /doctor/calls", "model_checks.call_models", "operator", is_slow=True),
    Route("notifications", "GET /notifications", "notifying.recent", "operator", _BY_ID),
    Route("test_notifications", "POST /notifications/test", "notifying.send_test", "admin", is_slow=True),
    # Single rows. A key may hold any text, so it is no part of a path.
    Route("explain", f"GET {_PIPELINE}/explain", "explaining.explain", "reviewer"),
    Route("redo", f"POST {_PIPELINE}/redo", "explaining.redo", "reviewer", is_slow=True),
    Route(
        "corrections", f"GET {_PIPELINE}/corrections", "correcting.page", "reviewer", PageCursor("after", "position")
    ),
    Route("correct", f"POST {_PIPELINE}/corrections", "correcting.correct", "reviewer"),
    Route("clear_correction", f"POST {_PIPELINE}/corrections/clear", "correcting.clear", "reviewer"),
    Route("erase", "POST /erase", "erasing.erase", "admin", is_slow=True),
    # Dead letters
    Route("dead_letters", f"GET {_PIPELINE}/dead-letters", "dead_letters.page", "operator", _BY_ID),
    Route("requeue", f"POST {_PIPELINE}/dead-letters/requeue", "dead_letters.requeue", "operator"),
    Route("discard", f"POST {_PIPELINE}/dead-letters/discard", "dead_letters.discard", "admin"),
    Route("dead_letter", f"GET {_PIPELINE}/dead-letters/{{letter_id:int}}", "dead_letters.show", "operator"),
    # Backfills
    Route("backfills", f"GET {_PIPELINE}/backfills", "backfills.recent", "operator", _BY_ID),
    Route("start_backfill", f"POST {_PIPELINE}/backfills", "backfills.start", "admin", is_slow=True),
    Route("pause_backfill", f"POST {_PIPELINE}/backfills/pause", "backfills.pause", "admin"),
    Route("resume_backfill", f"POST {_PIPELINE}/backfills/resume", "backfills.resume", "admin"),
    Route("cancel_backfill", f"POST {_PIPELINE}/backfills/cancel", "backfills.cancel", "admin", is_slow=True),
    # Groups
    Route("groups", f"GET {_PIPELINE}/groups", "groups.page", "operator", PageCursor("after", "key")),
    Route("group", f"GET {_PIPELINE}/group", "groups.show", "operator"),
    Route("evaluate_group", f"POST {_PIPELINE}/groups/evaluate", "groups.evaluate", "admin"),
    # SQL pipelines and jobs
    Route("connections", "GET /connections", "sources.every", "admin", is_slow=True),
    Route("outline", "POST /outline", "drafting.outline", "admin", is_slow=True),
    Route("sample", f"POST {_PIPELINE}/preview", "drafting.sample", "admin", is_slow=True),
    Route("run", f"POST {_PIPELINE}/run", "running.start", "admin"),
    Route("runs", "GET /runs", "running.recent", "operator", _BY_ID),
    Route("runs_of", f"GET {_PIPELINE}/runs", "running.recent", "operator", _BY_ID),
    Route("show_run", "GET /runs/{run_id:int}", "running.show", "operator"),
    Route("offending_rows", "GET /runs/{run_id:int}/offending-rows", "running.offending_rows", "reviewer"),
    Route("cancel_run", "POST /runs/{run_id:int}/cancel", "running.cancel", "operator"),
    Route("jobs", "GET /jobs", "listing.jobs", "viewer", _BY_NAME),
    Route("create_job", "POST /jobs", "jobs.create", "admin"),
    Route("show_job", "GET /jobs/{name}", "jobs.show", "viewer"),
    Route("put_job", "PUT /jobs/{name}", "jobs.put", "admin"),
    Route("delete_job", "DELETE /jobs/{name}", "jobs.delete", "admin"),
    Route("run_job", "POST /jobs/{name}/run", "jobs.start", "admin"),
    Route("runs_of_job", "GET /jobs/{name}/runs", "jobs.recent", "operator", _BY_ID),
    Route("dashboards", "GET /dashboards", "dashboards.every", "operator"),
    Route("dashboard", "GET /dashboards/{name}", "dashboards.show", "operator"),
    Route("datasets", "GET /datasets", "kept_datasets.every", "operator"),
    Route("pin_dataset", "POST /datasets/{dataset}/pin", "kept_datasets.pin", "admin"),
    Route("unpin_dataset", "POST /datasets/{dataset}/unpin", "kept_datasets.unpin", "admin"),
    Route("delete_dataset", "DELETE /datasets/{dataset}", "kept_datasets.delete", "admin", is_slow=True),
    # Models and other artifacts. A reference is `name` or `name@version`. Their files can hold values of rows.
    Route("model_versions", "GET /models", "models.recent", "operator", _BY_ID),
    Route("show_model", "GET /models/{reference}", "models.show", "operator"),
    Route("model_file_part", "GET /models/{reference}/file", "models.file_part", "admin"),
    Route("approve_model", "POST /models/{reference}/approve", "models.approve", "admin"),
    Route("delete_model", "DELETE /models/{reference}", "models.delete", "admin"),
    # Tokens
    Route("tokens", "GET /tokens", "tokens.every", "admin"),
    Route("create_token", "POST /tokens", "tokens.create", "admin"),
    Route("revoke_token", "DELETE /tokens/{name}", "tokens.revoke", "admin"),
]


def cursor_of(operation: Callable[..., Any]) -> PageCursor:
    cursor = route_of(operation).cursor
    assert cursor, f"{operation.__name__} is not a paged list"
    return cursor


@cache
def route_of(operation: Callable[..., Any]) -> Route:
    name = f"{operation.__module__.rpartition('.')[2]}.{operation.__name__}"
    return next(route for route in ROUTES if route.function == name)
