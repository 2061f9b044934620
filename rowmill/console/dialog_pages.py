"""The dialogs that ask before a pipeline is changed.

Each is drawn when it opens, and sends back the generations or the count that it shows. The operation does no more than
what was shown.
"""

from typing import Literal

from fastapi import APIRouter, Request, Response
from msgspec import structs

from registry.errors import RowmillError
from registry.operations import (
    applying,
    dead_letters,
    diffing,
    drafting,
    listing,
    overview,
    purging,
    running,
    status,
    versions,
)
from registry.operations.arguments import Generation, Id
from registry.operations.listing import Summary
from rowmill import phrases
from rowmill.api.guard import gateway_of
from rowmill.console.kind_views import KIND_VIEWS
from rowmill.console.rendering import page
from rowmill.console.runtime_pages import LetterFilter
from rowmill.gateway.routes import route_of

router = APIRouter(prefix="/pipelines/{name}/parts")


def _summary_for_admin(request: Request, name: str) -> Summary:
    gateway = gateway_of(request)
    gateway.principal.require(route_of(applying.deploy).role)
    return gateway.query(listing.summary, name)


def _dialog(request: Request, which: str, pipeline: Summary, **values: object) -> Response:
    api, view = f"/api/v1/pipelines/{pipeline.name}", KIND_VIEWS[pipeline.kind]
    return page(request, f"dialogs/{which}.html", pipeline=pipeline, api=api, view=view, **values)


def _first_run_values(request: Request, name: str, generation: int) -> list[str]:
    """Return the names of the values that a run of this generation needs."""
    gateway = gateway_of(request)
    declaration = gateway.query(versions.show, name, generation=generation)
    del declaration["generation"]
    return gateway.query(drafting.outline, declaration).values


@router.get("/enable")
def enable(request: Request, name: str) -> Response:
    pipeline = _summary_for_admin(request, name)
    generation = pipeline.generation or pipeline.working_generation
    starts_run = KIND_VIEWS[pipeline.kind].runs_on_deploy and (
        gateway_of(request).query(status.status, name).awaits_first_run
    )
    values = _first_run_values(request, name, generation) if starts_run else []
    return _dialog(request, "enable", pipeline, generation=generation, starts_run=starts_run, values=values)


@router.get("/deploy")
def deploy(request: Request, name: str, to: Generation | None = None) -> Response:
    """Ask about deploying the draft, or with `to` about a rollback."""
    # The generations are read first, so that a save during the comparison makes them outdated.
    pipeline = _summary_for_admin(request, name)
    try:
        (found,) = gateway_of(request).query(diffing.diff_saved, name, generation=to).pipelines
        edits, effects, problem = found.edits, list(phrases.effect_lines(found)), None
    except RowmillError as error:
        # Deploying may still work, for example with a table that is adopted.
        edits, effects, problem = [], [], str(error)
    may_start_run = KIND_VIEWS[pipeline.kind].runs_on_deploy and pipeline.enabled
    values = _first_run_values(request, name, to or pipeline.working_generation) if may_start_run else []
    return _dialog(request, "deploy", pipeline, to=to, edits=edits, effects=effects, problem=problem, values=values)


@router.get("/run")
def run(request: Request, name: str, like: Id | None = None, table: str | None = None) -> Response:
    """Ask about a run. It starts with the values of the run `like`, and with `table` builds only from there on."""
    pipeline = _summary_for_admin(request, name)
    earlier = gateway_of(request).query(running.show, like) if like else None
    tables = [table] if table else earlier.tables if earlier else []
    return _dialog(request, "run", pipeline, earlier=earlier, tables=tables)


@router.get("/delete")
def delete(request: Request, name: str) -> Response:
    pipeline = _summary_for_admin(request, name)
    dependents = overview.dependents(gateway_of(request).query(overview.lineage), name)
    return _dialog(request, "delete", pipeline, dependents=dependents)


@router.get("/purge")
def purge(request: Request, name: str) -> Response:
    pipeline = _summary_for_admin(request, name)
    answers = gateway_of(request).command(purging.purge_answers, name, dry_run=True).purged
    return _dialog(request, "purge", pipeline, answers=answers)


@router.get("/letters")
def letters(
    request: Request, name: str, selection: LetterFilter, action: Literal["requeue", "discard"] = "requeue"
) -> Response:
    """Ask about retrying or discarding the failed rows that the filter matches now."""
    gateway = gateway_of(request)
    if selection == dead_letters.DeadLetterFilter():
        selection = dead_letters.DeadLetterFilter(all=True)
    if action == "requeue":
        retry = gateway.command(dead_letters.requeue, name, selection, dry_run=True)
        shown = dead_letters.ShownLetters(retry.as_of, retry.requeued)
    else:
        removal = gateway.command(dead_letters.discard, name, selection, dry_run=True)
        shown = dead_letters.ShownLetters(removal.as_of, removal.discarded)
    body = structs.asdict(selection) | structs.asdict(shown)
    pipeline = gateway.query(listing.summary, name)
    return _dialog(request, "letters", pipeline, action=action, body=body)
