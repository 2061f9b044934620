"""Commands that check, save, deploy and show declarations."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from registry.operations.arguments import MAX_GENERATION
from registry.operations.listing import Summary, summaries
from registry.settings.loading import load_settings
from rowmill.cli.evaluations import MinAccuracy, Truth, truth_of
from rowmill.cli.price_view import confirm_cost, diff_lines, is_costly
from rowmill.cli.row_options import MaxUsd, Reviewed
from rowmill.cli.session import Adopt, Json, PipelineName, Set, Vars, Yes, open_gateway, values_of
from rowmill.cli.terminal import cell, confirm, listing, report, say, tell
from rowmill.phrases import edit_lines

if TYPE_CHECKING:
    from registry.operations.applying import Applied
    from registry.operations.diffing import Diff

app = typer.Typer()

Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="YAML or JSON files, folders of them, or Python files.")
]
AllowDelete = Annotated[bool, typer.Option("--allow-delete", help="Go on even if the edit removes paid or kept rows.")]


@app.command()
def check(paths: Paths, variables: Vars = None, json: Json = False) -> None:
    """Validate declarations, with no database."""
    from registry.kinds.drafts import invalid_drafts, read_drafts
    from registry.kinds.ordering import in_dependency_order

    drafts = in_dependency_order(read_drafts(paths, variables))
    settings = load_settings(find_stack=False)
    if faults := [
        (draft, problems)
        for draft in drafts
        if (problems := draft.declaration.missing_fields() or draft.kind.provider_problems(settings, draft.declaration))
    ]:
        raise invalid_drafts(faults)
    checked = [{"name": draft.declaration.name, "path": str(draft.path)} for draft in drafts]
    report(checked, json, lambda found: say(*(f"{entry['name']}: valid" for entry in found)))


@app.command()
def diff(paths: Paths, variables: Vars = None, json: Json = False) -> None:
    """Show what applying would change, and what it would cost. It changes nothing."""
    from registry.kinds.drafts import read_drafts
    from registry.operations import diffing

    drafts = read_drafts(paths, variables)
    with open_gateway() as gateway:
        changes = gateway.query(diffing.diff, drafts)
    lines = list(diff_lines(changes, with_absent=any(map(Path.is_dir, paths))))
    report(changes, json, lambda _: say(*lines or ["No changes."]))


def _confirm_diff(find: Callable[[], "Diff"], json: bool, yes: bool, paths: Sequence[Path] = ()) -> "Diff | None":
    lines = partial(diff_lines, with_absent=any(map(Path.is_dir, paths)))
    return confirm_cost(find, lines, is_costly, json=json, yes=yes)


@app.command()
def apply(
    paths: Paths,
    variables: Vars = None,
    enable: Annotated[bool, typer.Option("--enable", help="Enable them, except what an operator disabled.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Return once those that are enabled are up to date.")] = False,
    adopt: Adopt = False,
    allow_delete: AllowDelete = False,
    max_usd: MaxUsd = None,
    settings: Set = None,
    min_accuracy: MinAccuracy = None,
    truth: Truth = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Save and deploy files or folders, all or none."""
    from registry.kinds.drafts import read_drafts
    from registry.operations import applying, diffing
    from rowmill.cli.progress import up_to_date_line, wait_until_current

    drafts = read_drafts(paths, variables)
    with open_gateway() as gateway:
        _confirm_diff(lambda: gateway.query(diffing.diff, drafts), json, yes, paths)
        results = gateway.command(
            applying.apply,
            drafts,
            enable=enable,
            adopt=adopt,
            allow_delete=allow_delete,
            max_usd=max_usd,
            values=values_of(settings),
            min_accuracy=min_accuracy,
            truth=truth_of(truth),
        )
        report(results, json, lambda applied: _describe(*applied))
        for applied in results if wait else ():
            line = up_to_date_line(wait_until_current(gateway, applied.name, None)) if applied.enabled else None
            (tell if json else say)(line or f"{applied.name}: not waited for, since it is disabled; add --enable")


@app.command()
def save(paths: Paths, variables: Vars = None, json: Json = False) -> None:
    """Save working versions, which may be incomplete. Nothing that runs changes."""
    from registry.kinds.drafts import read_drafts
    from registry.operations import versions

    drafts = read_drafts(paths, variables)
    with open_gateway() as gateway:
        results = gateway.command(versions.save, drafts)
    report(results, json, lambda saved: say(*(f"{s.name}: {s.change}, generation {s.generation}" for s in saved)))


@app.command()
def deploy(
    name: PipelineName,
    adopt: Adopt = False,
    allow_delete: AllowDelete = False,
    max_usd: MaxUsd = None,
    settings: Set = None,
    generation: Reviewed = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Make the working version the one that runs."""
    from registry.operations import applying, diffing

    with open_gateway() as gateway:
        shown = _confirm_diff(lambda: gateway.query(diffing.diff_saved, name), json, yes)
        report(
            gateway.command(
                applying.deploy,
                name,
                adopt=adopt,
                allow_delete=allow_delete,
                max_usd=max_usd,
                values=values_of(settings),
                generation=generation or (shown.pipelines[0].generation if shown else None),
            ),
            json,
            _describe,
        )


@app.command()
def rollback(
    name: PipelineName,
    to: Annotated[
        int | None, typer.Option(min=1, max=MAX_GENERATION, metavar="G", help="By default, the one that ran before.")
    ] = None,
    adopt: Adopt = False,
    allow_delete: AllowDelete = False,
    max_usd: MaxUsd = None,
    settings: Set = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Deploy an earlier generation again, as a new one."""
    from registry.operations import applying, diffing

    with open_gateway() as gateway:
        found = _confirm_diff(lambda: gateway.query(diffing.diff_saved, name, generation=to, previous=True), json, yes)
        shown = found.pipelines[0] if found else None
        applied = gateway.command(
            applying.rollback,
            name,
            shown.generation if shown else to,
            adopt=adopt,
            allow_delete=allow_delete,
            max_usd=max_usd,
            values=values_of(settings),
            deployed_generation=shown.deployed_generation if shown else None,
            working_generation=shown.working_generation if shown else None,
        )
    report(applied, json, _describe)


@app.command()
def history(
    name: PipelineName,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The newest generations to show.")] = 100,
    json: Json = False,
) -> None:
    """Show the saved generations and what each changed, the newest first."""
    from registry.operations import versions

    def for_people(saved: list[versions.SavedVersion]) -> None:
        for version in saved:
            state = "deployed" if version.is_deployed else "replaced" if version.deployed_at else "never deployed"
            say(f"generation {version.generation}, {state}: saved by {version.saved_by} at {cell(version.saved_at)}")
            if version.served_model:
                say(f"  served {version.served_model}")
            say(*(f"  {line}" for edit in version.edits for line in edit_lines(edit)))

    with open_gateway() as gateway:
        report(gateway.query(versions.history, name, limit), json, for_people)


def _describe(*results: "Applied") -> None:
    for applied in results:
        state = "enabled" if applied.enabled else "disabled"
        say(f"{applied.name}: {applied.change}, generation {applied.generation}, {state}")
        say(*(f"  {note}" for note in applied.notes))


@app.command()
def show(
    name: PipelineName,
    deployed: Annotated[bool, typer.Option("--deployed", help="The version that runs, not the working one.")] = False,
    generation: Annotated[
        int | None, typer.Option(min=1, max=MAX_GENERATION, metavar="G", help="An earlier generation.")
    ] = None,
    json: Json = False,
) -> None:
    """Print a declaration, ready to be edited and saved again."""
    from registry.kinds.drafts import escape_variables
    from registry.operations import versions

    with open_gateway() as gateway:
        report(
            escape_variables(gateway.query(versions.show, name, deployed=deployed, generation=generation)),
            json,
            _print_yaml,
        )


@app.command()
def template(
    which: Annotated[str | None, typer.Argument(metavar="[TEMPLATE]", help="Without it, they are listed.")] = None,
    name: Annotated[str | None, typer.Option(help="The job's name. By default the template's.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="FIELD=VALUE", help="A field of the template.")
    ] = None,
    json: Json = False,
) -> None:
    """Print a job's declaration that is built from a template. It needs no database."""
    from registry.kinds.drafts import escape_variables
    from registry.operations import job_templates

    def for_people(templates: list[job_templates.JobTemplate]) -> None:
        for each in templates:
            say(f"{each.name}: {each.title}")
            for field in each.fields:
                say(f"  {field.name}{'' if field.is_required else ' (optional)'}: {field.meaning}")

    if which is None:
        return report(list(job_templates.TEMPLATES.values()), json, for_people)
    draft = job_templates.draft_of(which, name or which, values_of(settings))
    return report(escape_variables(draft.as_written()), json, _print_yaml)


def _print_yaml(declaration: dict[str, Any]) -> None:
    from registry.languages.documents import write_yaml

    write_yaml(declaration, sys.stdout)


@app.command("list")
def list_(json: Json = False) -> None:
    """List the pipelines."""

    def for_people(pipelines: list[Summary]) -> None:
        headers = ["name", "kind", "trigger", "enabled", "status", "generation", "source", "target"]
        rows = [(s.name, s.kind, s.trigger, s.enabled, s.health, generation(s), s.source, s.target) for s in pipelines]
        listing(headers, rows, "There are no pipelines yet; `rowmill apply FILE` adds one.")

    def generation(summary: Summary) -> str:
        draft = f" (draft {summary.working_generation})" if summary.working_generation != summary.generation else ""
        return f"{summary.generation or '-'}{draft}"

    with open_gateway() as gateway:
        report(list(gateway.every(summaries)), json, for_people)


@app.command()
def delete(name: PipelineName, yes: Yes = False, json: Json = False) -> None:
    """Remove a pipeline. Its target and the rows in it stay."""
    from registry.operations import overview, removal

    with open_gateway() as gateway:
        for dependent in overview.dependents(gateway.query(overview.lineage), name):
            tell(dependent)
        confirm(f"Delete the pipeline {name}? Its target stays.", yes)
        deleted = gateway.command(removal.delete, name)
    report(deleted, json, lambda _: say(f"{name}: deleted; its target stays"))
