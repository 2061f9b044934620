"""One method for each operation. Written by `make client`; do not edit."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, Literal

from rowmill.client import models
from rowmill.client.paging import PageCursor
from rowmill.client.transport import ApiTransport, Declaration

CURSORS = {
    "pipelines": PageCursor(argument="after", field="name"),
    "history": PageCursor(argument="before", field="generation"),
    "audit": PageCursor(argument="before", field="id"),
    "audit_of": PageCursor(argument="before", field="id"),
    "evaluations": PageCursor(argument="before", field="id"),
    "statuses": PageCursor(argument="after", field="name"),
    "rows": PageCursor(argument="after", field="position"),
    "notifications": PageCursor(argument="before", field="id"),
    "corrections": PageCursor(argument="after", field="position"),
    "dead_letters": PageCursor(argument="before", field="id"),
    "backfills": PageCursor(argument="before", field="id"),
    "groups": PageCursor(argument="after", field="key"),
    "runs": PageCursor(argument="before", field="id"),
    "runs_of": PageCursor(argument="before", field="id"),
    "jobs": PageCursor(argument="after", field="name"),
    "runs_of_job": PageCursor(argument="before", field="id"),
    "model_versions": PageCursor(argument="before", field="id"),
}


class Operations(ApiTransport):
    def pipelines(self, *, after: str | None = None, limit: int = 1000) -> list[models.Summary]:
        """List the pipelines by name."""
        result: list[models.Summary] = self.call(
            "GET", "/pipelines", {"after": after, "limit": limit}, list[models.Summary]
        )
        return result

    def create(self, declaration: Declaration) -> models.Saved:
        """Save a new pipeline as a draft, which may be incomplete."""
        result: models.Saved = self.call(
            "POST", "/pipelines", {"declaration": declaration}, models.Saved, body="declaration"
        )
        return result

    def show(self, name: str, *, deployed: bool = False, generation: int | None = None) -> dict[str, Any]:
        """Return the working version, or another, in a form that can be edited and saved again."""
        result: dict[str, Any] = self.call(
            "GET", "/pipelines/{name}", {"name": name, "deployed": deployed, "generation": generation}, dict[str, Any]
        )
        return result

    def put(self, name: str, declaration: Declaration) -> models.Saved:
        """Save a whole declaration as the working version. If it has a `generation`, that must still be the working
        one."""
        result: models.Saved = self.call(
            "PUT", "/pipelines/{name}", {"name": name, "declaration": declaration}, models.Saved, body="declaration"
        )
        return result

    def update(self, name: str, changes: dict[str, Any]) -> models.Saved:
        """Change some fields of the working version, as a JSON merge patch. A null removes a field."""
        result: models.Saved = self.call(
            "PATCH", "/pipelines/{name}", {"name": name, "changes": changes}, models.Saved, body="changes"
        )
        return result

    def delete(self, name: str) -> models.Deleted:
        """Remove a pipeline. Its target and the rows in it stay."""
        result: models.Deleted = self.call("DELETE", "/pipelines/{name}", {"name": name}, models.Deleted)
        return result

    def summary(self, name: str) -> models.Summary:
        """Return one pipeline's entry in the list of pipelines."""
        result: models.Summary = self.call("GET", "/pipelines/{name}/summary", {"name": name}, models.Summary)
        return result

    def history(self, name: str, *, limit: int = 100, before: int | None = None) -> list[models.SavedVersion]:
        """List the saved generations and what each changed, the newest first."""
        result: list[models.SavedVersion] = self.call(
            "GET",
            "/pipelines/{name}/history",
            {"name": name, "limit": limit, "before": before},
            list[models.SavedVersion],
        )
        return result

    def deploy(
        self,
        name: str,
        *,
        adopt: bool = False,
        allow_delete: bool = False,
        max_usd: float | None = None,
        values: dict[str, str] | None = None,
        generation: int | None = None,
    ) -> models.Applied:
        """Deploy the working version. `values` are for the first run of a SQL pipeline."""
        result: models.Applied = self.call(
            "POST",
            "/pipelines/{name}/deploy",
            {
                "name": name,
                "adopt": adopt,
                "allow_delete": allow_delete,
                "max_usd": max_usd,
                "values": values,
                "generation": generation,
            },
            models.Applied,
        )
        return result

    def rollback(
        self,
        name: str,
        *,
        to: int | None = None,
        adopt: bool = False,
        allow_delete: bool = False,
        max_usd: float | None = None,
        values: dict[str, str] | None = None,
        deployed_generation: int | None = None,
        working_generation: int | None = None,
    ) -> models.Applied:
        """Deploy an earlier version as a new generation. The default is the version that was deployed before."""
        result: models.Applied = self.call(
            "POST",
            "/pipelines/{name}/rollback",
            {
                "name": name,
                "to": to,
                "adopt": adopt,
                "allow_delete": allow_delete,
                "max_usd": max_usd,
                "values": values,
                "deployed_generation": deployed_generation,
                "working_generation": working_generation,
            },
            models.Applied,
        )
        return result

    def save(self, declarations: Sequence[Declaration]) -> list[models.Saved]:
        """Save working versions, all or none. They may be incomplete."""
        result: list[models.Saved] = self.call("POST", "/save", {"declarations": declarations}, list[models.Saved])
        return result

    def apply(
        self,
        declarations: Sequence[Declaration],
        *,
        enable: bool = False,
        adopt: bool = False,
        allow_delete: bool = False,
        max_usd: float | None = None,
        values: dict[str, str] | None = None,
        min_accuracy: float | None = None,
        truth: dict[str, str] | None = None,
    ) -> list[models.Applied]:
        """Save and deploy declarations, all or none. Each is deployed after those that feed it."""
        result: list[models.Applied] = self.call(
            "POST",
            "/apply",
            {
                "declarations": declarations,
                "enable": enable,
                "adopt": adopt,
                "allow_delete": allow_delete,
                "max_usd": max_usd,
                "values": values,
                "min_accuracy": min_accuracy,
                "truth": truth,
            },
            list[models.Applied],
        )
        return result

    def templates(self) -> list[models.JobTemplate]:
        """List the templates for jobs, each with the fields that it takes."""
        result: list[models.JobTemplate] = self.call("GET", "/templates", {}, list[models.JobTemplate])
        return result

    def create_from_template(self, template: str, name: str, values: dict[str, str]) -> models.Saved:
        """Save a new job as a draft, from a template and the values of its fields."""
        result: models.Saved = self.call(
            "POST", "/templates", {"template": template, "name": name, "values": values}, models.Saved
        )
        return result

    def lineage(self) -> list[models.Flow]:
        """List the tables that each deployed pipeline reads and writes."""
        result: list[models.Flow] = self.call("GET", "/lineage", {}, list[models.Flow])
        return result

    def audit(self, *, name: str | None = None, limit: int = 100, before: int | None = None) -> list[models.AuditEntry]:
        """List who changed what, the newest first."""
        result: list[models.AuditEntry] = self.call(
            "GET", "/audit", {"name": name, "limit": limit, "before": before}, list[models.AuditEntry]
        )
        return result

    def audit_of(self, name: str, *, limit: int = 100, before: int | None = None) -> list[models.AuditEntry]:
        """List who changed what, the newest first."""
        result: list[models.AuditEntry] = self.call(
            "GET", "/pipelines/{name}/audit", {"name": name, "limit": limit, "before": before}, list[models.AuditEntry]
        )
        return result

    def tables(self) -> list[models.TableInfo]:
        """List the tables and views that a declaration could name, with their columns."""
        result: list[models.TableInfo] = self.call("GET", "/tables", {}, list[models.TableInfo])
        return result

    def table_rows(self, table: str) -> models.Sample:
        """Return five rows of one of the tables that `tables` lists. Values are text, and long ones end in an
        ellipsis."""
        result: models.Sample = self.call("GET", "/tables/rows", {"table": table}, models.Sample)
        return result

    def draft_for_table(
        self, table: str, *, model: str | None = None, labels: list[str] | None = None
    ) -> models.FirstDraft:
        """Draft a declaration for a table: a model labels its text, or a rollup counts its rows. Nothing is saved."""
        result: models.FirstDraft = self.call(
            "GET", "/tables/draft", {"table": table, "model": model, "labels": labels}, models.FirstDraft
        )
        return result

    def diff(self, declarations: Sequence[Declaration]) -> models.Diff:
        """Report what applying these declarations would change and cost. Nothing is changed."""
        result: models.Diff = self.call("POST", "/diff", {"declarations": declarations}, models.Diff)
        return result

    def diff_saved(self, name: str, *, generation: int | None = None, previous: bool = False) -> models.Diff:
        """Report what deploying a saved version would change and cost."""
        result: models.Diff = self.call(
            "GET", "/pipelines/{name}/diff", {"name": name, "generation": generation, "previous": previous}, models.Diff
        )
        return result

    def preview(
        self, name: str, *, keys: list[str] | None = None, where: str | None = None, random: bool = False, seed: int = 0
    ) -> models.Preview:
        """Show what the working version would send or compute for real rows. It writes nothing and calls no model."""
        result: models.Preview = self.call(
            "GET",
            "/pipelines/{name}/preview",
            {"name": name, "keys": keys, "where": where, "random": random, "seed": seed},
            models.Preview,
        )
        return result

    def estimate(
        self,
        name: str,
        *,
        first_day: date | None = None,
        last_day: date | None = None,
        all: bool = False,
        stale: bool = False,
        force: bool = False,
        limit: int | None = None,
        first_load: bool = False,
        deployed: bool = False,
        forecast: bool = True,
    ) -> models.Estimate:
        """Estimate the cost and the duration of a first load or a backfill. No model is called."""
        result: models.Estimate = self.call(
            "GET",
            "/pipelines/{name}/estimate",
            {
                "name": name,
                "first_day": first_day,
                "last_day": last_day,
                "all": all,
                "stale": stale,
                "force": force,
                "limit": limit,
                "first_load": first_load,
                "deployed": deployed,
                "forecast": forecast,
            },
            models.Estimate,
        )
        return result

    def try_rows(
        self,
        name: str,
        *,
        rows: int = 10,
        timeout: float = 300,
        keys: list[str] | None = None,
        where: str | None = None,
        random: bool = False,
        seed: int = 0,
    ) -> models.TrialReport:
        """Call the model on the newest or on chosen rows with the working version, and compare with the target."""
        result: models.TrialReport = self.call(
            "POST",
            "/pipelines/{name}/try",
            {
                "name": name,
                "rows": rows,
                "timeout": timeout,
                "keys": keys,
                "where": where,
                "random": random,
                "seed": seed,
            },
            models.TrialReport,
        )
        return result

    def evaluate(
        self,
        name: str,
        *,
        truth: dict[str, str] | None = None,
        rows: int = 500,
        seed: int = 0,
        min_accuracy: float | None = None,
        timeout: float = 600,
        dry_run: bool = False,
    ) -> models.Evaluation:
        """Score the deployed version and the draft against true values, on a seeded sample. This calls the model."""
        result: models.Evaluation = self.call(
            "POST",
            "/pipelines/{name}/evaluations",
            {
                "name": name,
                "truth": truth,
                "rows": rows,
                "seed": seed,
                "min_accuracy": min_accuracy,
                "timeout": timeout,
                "dry_run": dry_run,
            },
            models.Evaluation,
        )
        return result

    def evaluate_against(
        self,
        name: str,
        against: dict[str, dict[str, Any]],
        *,
        truth: dict[str, str] | None = None,
        rows: int = 500,
        seed: int = 0,
        min_accuracy: float | None = None,
        timeout: float = 600,
        dry_run: bool = False,
    ) -> models.Evaluation:
        """Score further declarations, each under a name of your choice, beside the deployed version and the draft."""
        result: models.Evaluation = self.call(
            "POST",
            "/pipelines/{name}/evaluations/against",
            {
                "name": name,
                "against": against,
                "truth": truth,
                "rows": rows,
                "seed": seed,
                "min_accuracy": min_accuracy,
                "timeout": timeout,
                "dry_run": dry_run,
            },
            models.Evaluation,
        )
        return result

    def evaluations(self, name: str, *, before: int | None = None, limit: int = 1000) -> list[models.PastEvaluation]:
        """List the results of earlier evaluations, each with its generation, the newest first."""
        result: list[models.PastEvaluation] = self.call(
            "GET",
            "/pipelines/{name}/evaluations",
            {"name": name, "before": before, "limit": limit},
            list[models.PastEvaluation],
        )
        return result

    def enable(
        self,
        name: str,
        *,
        from_now: bool = False,
        adopt: bool = False,
        batch: bool = False,
        max_usd: float | None = None,
        values: dict[str, str] | None = None,
        generation: int | None = None,
    ) -> models.Switched:
        """Start a pipeline: load its rows, and follow every change. `batch` and `max_usd` are for the first load."""
        result: models.Switched = self.call(
            "POST",
            "/pipelines/{name}/enable",
            {
                "name": name,
                "from_now": from_now,
                "adopt": adopt,
                "batch": batch,
                "max_usd": max_usd,
                "values": values,
                "generation": generation,
            },
            models.Switched,
        )
        return result

    def disable(self, name: str) -> models.Switched:
        """Stop a pipeline. Queued work is kept, and changes are still captured."""
        result: models.Switched = self.call("POST", "/pipelines/{name}/disable", {"name": name}, models.Switched)
        return result

    def resume(self, name: str) -> models.Switched:
        """Lift the breaker's pause, or let a pipeline in a restored copy of the database run."""
        result: models.Switched = self.call("POST", "/pipelines/{name}/resume", {"name": name}, models.Switched)
        return result

    def resume_all(self) -> list[models.Switched]:
        """Resume every pipeline: lift each breaker's pause, and let the pipelines in a restored copy run."""
        result: list[models.Switched] = self.call("POST", "/resume", {}, list[models.Switched])
        return result

    def scan(self, name: str) -> models.Switched:
        """Process the changes captured so far, whatever the schedule says and even if the pipeline is disabled."""
        result: models.Switched = self.call("POST", "/pipelines/{name}/scan", {"name": name}, models.Switched)
        return result

    def wait_step(
        self, name: str, *, position: str | None = None, seconds: float = 10, after_scan: bool = False
    ) -> models.Waited:
        """Wait briefly for every earlier change to be written. Until `done`, call again with the returned
        `position`."""
        result: models.Waited = self.call(
            "POST",
            "/pipelines/{name}/wait",
            {"name": name, "position": position, "seconds": seconds, "after_scan": after_scan},
            models.Waited,
        )
        return result

    def verify(self, name: str, *, repair: bool = False) -> models.Verification:
        """Compare a target with a recomputation. Queued work, dead letters and skipped history are not differences."""
        result: models.Verification = self.call(
            "POST", "/pipelines/{name}/verify", {"name": name, "repair": repair}, models.Verification
        )
        return result

    def purge_answers(self, name: str, *, dry_run: bool = False) -> models.Purged:
        """Delete the stored answers that a pipeline has paid for. This also works after the pipeline is deleted."""
        result: models.Purged = self.call(
            "POST", "/pipelines/{name}/answers/purge", {"name": name, "dry_run": dry_run}, models.Purged
        )
        return result

    def statuses(self, *, after: str | None = None, limit: int = 1000) -> list[models.Status]:
        """List every pipeline's status, by name."""
        result: list[models.Status] = self.call("GET", "/status", {"after": after, "limit": limit}, list[models.Status])
        return result

    def status(self, name: str) -> models.Status:
        """Report a pipeline's status, lag, queue, dead letters and spend."""
        result: models.Status = self.call("GET", "/pipelines/{name}/status", {"name": name}, models.Status)
        return result

    def rows(self, name: str, *, after: str | None = None, limit: int = 50) -> list[models.TargetRow]:
        """List a target's rows beside their source values, by descending key. `after` is the last row's `position`."""
        result: list[models.TargetRow] = self.call(
            "GET", "/pipelines/{name}/rows", {"name": name, "after": after, "limit": limit}, list[models.TargetRow]
        )
        return result

    def target_layout(self, name: str) -> models.TargetLayout:
        """Describe a target for review: its columns with their labels, and the marks that its rows can have."""
        result: models.TargetLayout = self.call(
            "GET", "/pipelines/{name}/rows/layout", {"name": name}, models.TargetLayout
        )
        return result

    def group_members(self, name: str, key: str | int, *, limit: int = 200) -> models.GroupMembers:
        """Return the newest members of a group that pass the filter, such as the messages of a conversation."""
        result: models.GroupMembers = self.call(
            "GET", "/pipelines/{name}/group/members", {"name": name, "key": key, "limit": limit}, models.GroupMembers
        )
        return result

    def find_rows(
        self,
        name: str,
        *,
        search: str | None = None,
        filters: list[str] | None = None,
        mark: Literal["stale", "failed", "corrected", "needs_review", "fallback", "student"] | None = None,
        sort: str | None = None,
        ascending: bool = False,
        after: str | None = None,
        before: str | None = None,
        limit: int = 50,
        thorough: bool = False,
    ) -> models.RowPage:
        """Search, filter and sort a target's rows, by descending key unless `sort` names a column. A filter is
        written like `sentiment=negative` or `score>=0.5`. The page says if it was cut short or sorted
        among only a part of a large target; `thorough` then takes up to a minute."""
        result: models.RowPage = self.call(
            "POST",
            "/pipelines/{name}/rows/find",
            {
                "name": name,
                "search": search,
                "filters": filters,
                "mark": mark,
                "sort": sort,
                "ascending": ascending,
                "after": after,
                "before": before,
                "limit": limit,
                "thorough": thorough,
            },
            models.RowPage,
        )
        return result

    def count_rows(
        self,
        name: str,
        *,
        search: str | None = None,
        filters: list[str] | None = None,
        mark: Literal["stale", "failed", "corrected", "needs_review", "fallback", "student"] | None = None,
        thorough: bool = False,
    ) -> models.RowCounts:
        """Count the rows that a search and filters match, with the distribution of their labels and the totals of
        their numbers. The figures of a large target are estimates from a sample, unless `thorough` is
        set."""
        result: models.RowCounts = self.call(
            "POST",
            "/pipelines/{name}/rows/count",
            {"name": name, "search": search, "filters": filters, "mark": mark, "thorough": thorough},
            models.RowCounts,
        )
        return result

    def search(
        self, name: str, text: str, *, limit: int = 10, where: str | None = None, timeout: float = 60
    ) -> list[models.Match]:
        """Find the passages that are nearest in meaning to a text, nearest first."""
        result: list[models.Match] = self.call(
            "POST",
            "/pipelines/{name}/search",
            {"name": name, "text": text, "limit": limit, "where": where, "timeout": timeout},
            list[models.Match],
        )
        return result

    def trends(self, *, name: str | None = None, minutes: int = 15) -> list[models.Point]:
        """Return sixty points of throughput, lag and spend, for one pipeline or for all, the oldest first."""
        result: list[models.Point] = self.call("GET", "/trends", {"name": name, "minutes": minutes}, list[models.Point])
        return result

    def spend(self, *, month: str | None = None, name: str | None = None) -> list[models.SpendLine]:
        """Report calls, tokens and dollars by day, pipeline and model for one UTC month, by default the current one."""
        result: list[models.SpendLine] = self.call(
            "GET", "/spend", {"month": month, "name": name}, list[models.SpendLine]
        )
        return result

    def fleet(self) -> models.Fleet:
        """List the workers and beats, and each provider's limits and use."""
        result: models.Fleet = self.call("GET", "/fleet", {}, models.Fleet)
        return result

    def doctor(self) -> list[models.Finding]:
        """Check the servers, the fleet and every pipeline, and name the fix for each problem."""
        result: list[models.Finding] = self.call("GET", "/doctor", {}, list[models.Finding])
        return result

    def call_models(self, *, timeout: float = 120) -> list[models.ModelCheck]:
        """Make one small paid call to each deployed pipeline's model and fallbacks. No row is sent."""
        result: list[models.ModelCheck] = self.call(
            "POST", "/doctor/calls", {"timeout": timeout}, list[models.ModelCheck]
        )
        return result

    def notifications(
        self, *, failed: bool = False, limit: int = 100, before: int | None = None
    ) -> list[models.Notification]:
        """List the notifications, the newest first. With `failed`, only those whose latest attempt failed."""
        result: list[models.Notification] = self.call(
            "GET", "/notifications", {"failed": failed, "limit": limit, "before": before}, list[models.Notification]
        )
        return result

    def test_notifications(self, *, recipient: str | None = None, seconds: float = 45) -> list[models.Notification]:
        """Send a test message to one recipient, or to all that `notify` names anywhere, and report what became of
        each."""
        result: list[models.Notification] = self.call(
            "POST", "/notifications/test", {"recipient": recipient, "seconds": seconds}, list[models.Notification]
        )
        return result

    def explain(self, name: str, key: str | int) -> models.Explanation:
        """Explain one row or group: its inputs, request, answer, model and cost, or why it has no result."""
        result: models.Explanation = self.call(
            "GET", "/pipelines/{name}/explain", {"name": name, "key": key}, models.Explanation
        )
        return result

    def redo(self, name: str, key: str | int, *, timeout: float = 60) -> models.Explanation:
        """Ask the model about one row or group again, which costs a call, and explain the result. Corrections stay."""
        result: models.Explanation = self.call(
            "POST", "/pipelines/{name}/redo", {"name": name, "key": key, "timeout": timeout}, models.Explanation
        )
        return result

    def corrections(
        self, name: str, *, needs_review: bool = False, after: str | None = None, limit: int = 1000
    ) -> list[models.CorrectedOutput]:
        """List corrections by key as text, or only those whose inputs have changed. `after` is the last `position`."""
        result: list[models.CorrectedOutput] = self.call(
            "GET",
            "/pipelines/{name}/corrections",
            {"name": name, "needs_review": needs_review, "after": after, "limit": limit},
            list[models.CorrectedOutput],
        )
        return result

    def correct(self, name: str, key: str | int, values: dict[str, Any]) -> list[models.CorrectedOutput]:
        """Set outputs of one row or group, by column. They are checked like a model's, and no model overwrites them."""
        result: list[models.CorrectedOutput] = self.call(
            "POST",
            "/pipelines/{name}/corrections",
            {"name": name, "key": key, "values": values},
            list[models.CorrectedOutput],
        )
        return result

    def clear_correction(
        self, name: str, key: str | int, *, columns: list[str] | None = None
    ) -> models.ClearedCorrections:
        """Remove a row's corrections, or those of some columns, and restore the model's values. That costs no call."""
        result: models.ClearedCorrections = self.call(
            "POST",
            "/pipelines/{name}/corrections/clear",
            {"name": name, "key": key, "columns": columns},
            models.ClearedCorrections,
        )
        return result

    def erase(self, table: str, key: str | int, *, timeout: float = 60) -> models.Erased:
        """Remove at once all that Rowmill derived from or kept of a row that has been deleted from a table."""
        result: models.Erased = self.call(
            "POST", "/erase", {"table": table, "key": key, "timeout": timeout}, models.Erased
        )
        return result

    def dead_letters(
        self,
        name: str,
        *,
        all: bool = False,
        ids: list[int] | None = None,
        stage: Literal["members", "request", "call", "validate", "map", "write"] | None = None,
        scope: Literal["chunk", "row", "write"] | None = None,
        path: Literal["live", "backfill"] | None = None,
        run: int | None = None,
        search: str | None = None,
        limit: int = 1000,
        before: int | None = None,
        with_answer: bool = False,
    ) -> list[models.DeadLetterEntry]:
        """List the rows that failed, the newest first. `before` is the last id of the previous page."""
        result: list[models.DeadLetterEntry] = self.call(
            "GET",
            "/pipelines/{name}/dead-letters",
            {
                "name": name,
                "all": all,
                "ids": ids,
                "stage": stage,
                "scope": scope,
                "path": path,
                "run": run,
                "search": search,
                "limit": limit,
                "before": before,
                "with_answer": with_answer,
            },
            list[models.DeadLetterEntry],
        )
        return result

    def requeue(
        self,
        name: str,
        *,
        all: bool = False,
        ids: list[int] | None = None,
        stage: Literal["members", "request", "call", "validate", "map", "write"] | None = None,
        scope: Literal["chunk", "row", "write"] | None = None,
        path: Literal["live", "backfill"] | None = None,
        run: int | None = None,
        search: str | None = None,
        as_of: datetime | None = None,
        at_most: int | None = None,
        dry_run: bool = False,
    ) -> models.Requeued:
        """Retry failed rows with their current values and the deployed declaration. With no filter, retry all. To
        take only what a dry run counted, pass its `as_of`, and its count as `at_most`."""
        result: models.Requeued = self.call(
            "POST",
            "/pipelines/{name}/dead-letters/requeue",
            {
                "name": name,
                "all": all,
                "ids": ids,
                "stage": stage,
                "scope": scope,
                "path": path,
                "run": run,
                "search": search,
                "as_of": as_of,
                "at_most": at_most,
                "dry_run": dry_run,
            },
            models.Requeued,
        )
        return result

    def discard(
        self,
        name: str,
        *,
        all: bool = False,
        ids: list[int] | None = None,
        stage: Literal["members", "request", "call", "validate", "map", "write"] | None = None,
        scope: Literal["chunk", "row", "write"] | None = None,
        path: Literal["live", "backfill"] | None = None,
        run: int | None = None,
        search: str | None = None,
        as_of: datetime | None = None,
        at_most: int | None = None,
        dry_run: bool = False,
    ) -> models.Discarded:
        """Discard dead letters. Their rows are not retried until their inputs change or a backfill covers them. To
        take only what a dry run counted, pass its `as_of`, and its count as `at_most`."""
        result: models.Discarded = self.call(
            "POST",
            "/pipelines/{name}/dead-letters/discard",
            {
                "name": name,
                "all": all,
                "ids": ids,
                "stage": stage,
                "scope": scope,
                "path": path,
                "run": run,
                "search": search,
                "as_of": as_of,
                "at_most": at_most,
                "dry_run": dry_run,
            },
            models.Discarded,
        )
        return result

    def dead_letter(self, name: str, letter_id: int) -> models.DeadLetterEntry:
        """Return one dead letter, with the model's raw answer."""
        result: models.DeadLetterEntry = self.call(
            "GET",
            "/pipelines/{name}/dead-letters/{letter_id}",
            {"name": name, "letter_id": letter_id},
            models.DeadLetterEntry,
        )
        return result

    def backfills(self, name: str, *, limit: int = 20, before: int | None = None) -> list[models.BackfillReport]:
        """List a pipeline's first load and backfills, the newest first."""
        result: list[models.BackfillReport] = self.call(
            "GET",
            "/pipelines/{name}/backfills",
            {"name": name, "limit": limit, "before": before},
            list[models.BackfillReport],
        )
        return result

    def start_backfill(
        self,
        name: str,
        *,
        first_day: date | None = None,
        last_day: date | None = None,
        all: bool = False,
        stale: bool = False,
        force: bool = False,
        limit: int | None = None,
        max_usd: float | None = None,
        batch: bool = False,
        generation: int | None = None,
    ) -> models.BackfillReport:
        """Start a backfill. Only rows whose request has changed are paid for, unless `force` is set."""
        result: models.BackfillReport = self.call(
            "POST",
            "/pipelines/{name}/backfills",
            {
                "name": name,
                "first_day": first_day,
                "last_day": last_day,
                "all": all,
                "stale": stale,
                "force": force,
                "limit": limit,
                "max_usd": max_usd,
                "batch": batch,
                "generation": generation,
            },
            models.BackfillReport,
        )
        return result

    def pause_backfill(self, name: str, *, run: int | None = None) -> models.BackfillReport:
        """Pause the current backfill, or only the one whose id is `run`. Live changes are still processed."""
        result: models.BackfillReport = self.call(
            "POST", "/pipelines/{name}/backfills/pause", {"name": name, "run": run}, models.BackfillReport
        )
        return result

    def resume_backfill(
        self, name: str, *, max_usd: float | None = None, run: int | None = None
    ) -> models.BackfillReport:
        """Resume the paused backfill, or only `run`. `max_usd` sets a new limit on its total cost since its start."""
        result: models.BackfillReport = self.call(
            "POST",
            "/pipelines/{name}/backfills/resume",
            {"name": name, "max_usd": max_usd, "run": run},
            models.BackfillReport,
        )
        return result

    def cancel_backfill(self, name: str, *, run: int | None = None) -> models.BackfillReport:
        """Cancel the current backfill, or only `run`. Written rows stay. The rest of a first load is skipped
        history."""
        result: models.BackfillReport = self.call(
            "POST", "/pipelines/{name}/backfills/cancel", {"name": name, "run": run}, models.BackfillReport
        )
        return result

    def groups(
        self,
        name: str,
        *,
        state: Literal["up_to_date", "at_cap", "ready", "waiting", "failed"] | None = None,
        prefix: str | None = None,
        after: str | None = None,
        limit: int = 1000,
    ) -> list[models.Group]:
        """List groups with their states, ordered by key as text, or only those whose key starts with `prefix`.
        `after` is the last key of the previous page."""
        result: list[models.Group] = self.call(
            "GET",
            "/pipelines/{name}/groups",
            {"name": name, "state": state, "prefix": prefix, "after": after, "limit": limit},
            list[models.Group],
        )
        return result

    def group(self, name: str, key: str) -> models.Group:
        """Return one group, and which of its conditions are met."""
        result: models.Group = self.call("GET", "/pipelines/{name}/group", {"name": name, "key": key}, models.Group)
        return result

    def evaluate_group(self, name: str, key: str) -> models.Group:
        """Queue a group whatever its conditions say. The call is paid for even if nothing has changed."""
        result: models.Group = self.call(
            "POST", "/pipelines/{name}/groups/evaluate", {"name": name, "key": key}, models.Group
        )
        return result

    def connections(self) -> list[models.ConnectionInfo]:
        """List the connections in rowmill.toml, each with its tables as `connection.table`."""
        result: list[models.ConnectionInfo] = self.call("GET", "/connections", {}, list[models.ConnectionInfo])
        return result

    def outline(self, written: dict[str, Any]) -> models.Outline:
        """Return what would keep a declaration from being deployed, its graph and its next firings. No row is read."""
        result: models.Outline = self.call("POST", "/outline", {"written": written}, models.Outline)
        return result

    def sample(
        self,
        name: str,
        *,
        only: str | None = None,
        values: dict[str, str] | None = None,
        written: dict[str, Any] | None = None,
    ) -> list[models.Sample]:
        """Return the first 50 rows of each table or stage of a SQL pipeline. Nothing is written."""
        result: list[models.Sample] = self.call(
            "POST",
            "/pipelines/{name}/preview",
            {"name": name, "only": only, "values": values, "written": written},
            list[models.Sample],
        )
        return result

    def run(
        self,
        name: str,
        *,
        values: dict[str, str] | None = None,
        full_refresh: bool = False,
        dry_run: bool = False,
        tables: list[str] | None = None,
        generation: int | None = None,
    ) -> models.Run:
        """Queue a run of a SQL pipeline or a job. A dry run uses the working version, and writes nothing. With
        `tables`, a SQL pipeline builds only these and the tables that depend on them. With `generation`,
        the run is refused if another has been deployed since."""
        result: models.Run = self.call(
            "POST",
            "/pipelines/{name}/run",
            {
                "name": name,
                "values": values,
                "full_refresh": full_refresh,
                "dry_run": dry_run,
                "tables": tables,
                "generation": generation,
            },
            models.Run,
        )
        return result

    def runs(
        self,
        *,
        name: str | None = None,
        kind: Literal["sql", "job"] | None = None,
        state: Literal["queued", "running", "succeeded", "with_warnings", "gated", "failed", "skipped", "cancelled"]
        | None = None,
        started_by: str | None = None,
        first_day: date | None = None,
        last_day: date | None = None,
        limit: int = 100,
        before: int | None = None,
    ) -> list[models.Run]:
        """List the runs of SQL pipelines and jobs, the newest first."""
        result: list[models.Run] = self.call(
            "GET",
            "/runs",
            {
                "name": name,
                "kind": kind,
                "state": state,
                "started_by": started_by,
                "first_day": first_day,
                "last_day": last_day,
                "limit": limit,
                "before": before,
            },
            list[models.Run],
        )
        return result

    def runs_of(
        self,
        name: str,
        *,
        kind: Literal["sql", "job"] | None = None,
        state: Literal["queued", "running", "succeeded", "with_warnings", "gated", "failed", "skipped", "cancelled"]
        | None = None,
        started_by: str | None = None,
        first_day: date | None = None,
        last_day: date | None = None,
        limit: int = 100,
        before: int | None = None,
    ) -> list[models.Run]:
        """List the runs of SQL pipelines and jobs, the newest first."""
        result: list[models.Run] = self.call(
            "GET",
            "/pipelines/{name}/runs",
            {
                "name": name,
                "kind": kind,
                "state": state,
                "started_by": started_by,
                "first_day": first_day,
                "last_day": last_day,
                "limit": limit,
                "before": before,
            },
            list[models.Run],
        )
        return result

    def show_run(self, run_id: int) -> models.RunDetails:
        """Return one run, with the state, rows and log of each table or step."""
        result: models.RunDetails = self.call("GET", "/runs/{run_id}", {"run_id": run_id}, models.RunDetails)
        return result

    def offending_rows(self, run_id: int) -> list[models.OffendingRows]:
        """Return the rules that a run's rows have broken, each with some of those rows."""
        result: list[models.OffendingRows] = self.call(
            "GET", "/runs/{run_id}/offending-rows", {"run_id": run_id}, list[models.OffendingRows]
        )
        return result

    def cancel_run(self, run_id: int) -> models.Run:
        """Stop a run. Its statement is cancelled, and a SQL pipeline's tables stay as they were."""
        result: models.Run = self.call("POST", "/runs/{run_id}/cancel", {"run_id": run_id}, models.Run)
        return result

    def jobs(self, *, after: str | None = None, limit: int = 1000) -> list[models.Summary]:
        """List the jobs by name."""
        result: list[models.Summary] = self.call("GET", "/jobs", {"after": after, "limit": limit}, list[models.Summary])
        return result

    def create_job(self, declaration: Declaration) -> models.Saved:
        """Save a new job as a draft, which may be incomplete."""
        result: models.Saved = self.call(
            "POST", "/jobs", {"declaration": declaration}, models.Saved, body="declaration"
        )
        return result

    def show_job(self, name: str, *, deployed: bool = False, generation: int | None = None) -> dict[str, Any]:
        """Return a job's working version, or another, in a form that can be edited and saved again."""
        result: dict[str, Any] = self.call(
            "GET", "/jobs/{name}", {"name": name, "deployed": deployed, "generation": generation}, dict[str, Any]
        )
        return result

    def put_job(self, name: str, declaration: Declaration) -> models.Saved:
        """Save a whole job as the working version. If it has a `generation`, that must still be the working one."""
        result: models.Saved = self.call(
            "PUT", "/jobs/{name}", {"name": name, "declaration": declaration}, models.Saved, body="declaration"
        )
        return result

    def delete_job(self, name: str) -> models.Deleted:
        """Remove a job. Its tables and the rows in them stay."""
        result: models.Deleted = self.call("DELETE", "/jobs/{name}", {"name": name}, models.Deleted)
        return result

    def run_job(
        self, name: str, *, values: dict[str, str] | None = None, full_refresh: bool = False, dry_run: bool = False
    ) -> models.Run:
        """Queue a run of a job."""
        result: models.Run = self.call(
            "POST",
            "/jobs/{name}/run",
            {"name": name, "values": values, "full_refresh": full_refresh, "dry_run": dry_run},
            models.Run,
        )
        return result

    def runs_of_job(
        self,
        name: str,
        *,
        kind: Literal["sql", "job"] | None = None,
        state: Literal["queued", "running", "succeeded", "with_warnings", "gated", "failed", "skipped", "cancelled"]
        | None = None,
        started_by: str | None = None,
        first_day: date | None = None,
        last_day: date | None = None,
        limit: int = 100,
        before: int | None = None,
    ) -> list[models.Run]:
        """List a job's runs, the newest first."""
        result: list[models.Run] = self.call(
            "GET",
            "/jobs/{name}/runs",
            {
                "name": name,
                "kind": kind,
                "state": state,
                "started_by": started_by,
                "first_day": first_day,
                "last_day": last_day,
                "limit": limit,
                "before": before,
            },
            list[models.Run],
        )
        return result

    def dashboards(self) -> list[models.DashboardSummary]:
        """List the dashboards that have been refreshed."""
        result: list[models.DashboardSummary] = self.call("GET", "/dashboards", {}, list[models.DashboardSummary])
        return result

    def dashboard(self, name: str) -> models.DashboardDetails:
        """Return a dashboard's panels, as of its last refresh."""
        result: models.DashboardDetails = self.call(
            "GET", "/dashboards/{name}", {"name": name}, models.DashboardDetails
        )
        return result

    def datasets(self, *, dataset: str | None = None) -> list[models.DatasetVersion]:
        """List the versions of all datasets or of one, the newest of each first."""
        result: list[models.DatasetVersion] = self.call(
            "GET", "/datasets", {"dataset": dataset}, list[models.DatasetVersion]
        )
        return result

    def pin_dataset(self, dataset: str) -> models.DatasetVersion:
        """Keep a version, given as NAME@NUMBER, however old it gets. A name alone means its latest version."""
        result: models.DatasetVersion = self.call(
            "POST", "/datasets/{dataset}/pin", {"dataset": dataset}, models.DatasetVersion
        )
        return result

    def unpin_dataset(self, dataset: str) -> models.DatasetVersion:
        """Let retention remove a version again, unless a job reads it by its number."""
        result: models.DatasetVersion = self.call(
            "POST", "/datasets/{dataset}/unpin", {"dataset": dataset}, models.DatasetVersion
        )
        return result

    def delete_dataset(self, dataset: str) -> list[models.DatasetVersion]:
        """Delete one version, given as NAME@NUMBER, or all versions of a name. A pinned version is refused."""
        result: list[models.DatasetVersion] = self.call(
            "DELETE", "/datasets/{dataset}", {"dataset": dataset}, list[models.DatasetVersion]
        )
        return result

    def model_versions(
        self,
        *,
        name: str | None = None,
        kind: Literal["model", "preprocessing", "evaluation", "package", "export", "student"] | None = None,
        before: int | None = None,
        limit: int = 1000,
    ) -> list[models.ArtifactSummary]:
        """List the versions of models, fitted preprocessing, evaluations, packages and exports, the newest first."""
        result: list[models.ArtifactSummary] = self.call(
            "GET",
            "/models",
            {"name": name, "kind": kind, "before": before, "limit": limit},
            list[models.ArtifactSummary],
        )
        return result

    def show_model(self, reference: str) -> models.ArtifactDetails:
        """Show `name@version`, or a name's newest version, with how it was made and what uses it."""
        result: models.ArtifactDetails = self.call(
            "GET", "/models/{reference}", {"reference": reference}, models.ArtifactDetails
        )
        return result

    def model_file_part(self, reference: str, path: str, *, part: int = 0) -> models.FilePart:
        """Return up to 4 MiB of one of a version's files. Its parts are numbered from 0."""
        result: models.FilePart = self.call(
            "GET", "/models/{reference}/file", {"reference": reference, "path": path, "part": part}, models.FilePart
        )
        return result

    def approve_model(self, reference: str, *, revoke: bool = False) -> models.ArtifactDetails:
        """Approve a model's version, or with `revoke` take its approval back. Pipelines follow the newest approved
        one."""
        result: models.ArtifactDetails = self.call(
            "POST", "/models/{reference}/approve", {"reference": reference, "revoke": revoke}, models.ArtifactDetails
        )
        return result

    def delete_model(self, reference: str) -> models.ArtifactDetails:
        """Delete a version that is not in use, with its evaluations and packages."""
        result: models.ArtifactDetails = self.call(
            "DELETE", "/models/{reference}", {"reference": reference}, models.ArtifactDetails
        )
        return result

    def tokens(self) -> list[models.Token]:
        """List the tokens that have not been revoked."""
        result: list[models.Token] = self.call("GET", "/tokens", {}, list[models.Token])
        return result

    def create_token(self, name: str, role: Literal["viewer", "operator", "reviewer", "admin"]) -> models.NewToken:
        """Create a token. Its secret is shown only this once."""
        result: models.NewToken = self.call("POST", "/tokens", {"name": name, "role": role}, models.NewToken)
        return result

    def revoke_token(self, name: str) -> models.Token:
        """Revoke a token, and end the sessions that it opened."""
        result: models.Token = self.call("DELETE", "/tokens/{name}", {"name": name}, models.Token)
        return result
