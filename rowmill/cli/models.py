"""`rowmill models`."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from registry.errors import RowmillError, counted
from rowmill.cli.session import Json, Yes, open_gateway
from rowmill.cli.terminal import confirm, listing, report, say

if TYPE_CHECKING:
    from registry.operations.models import ArtifactDetails, ArtifactSummary

app = typer.Typer(no_args_is_help=True, help="The versions of models, and of what else training jobs store.")

Version = Annotated[str, typer.Argument(metavar="NAME@VERSION", help="Such as churn@3.")]
Newest = Annotated[str, typer.Argument(metavar="NAME[@VERSION]", help="Without a version, the newest one.")]
Kind = Literal["model", "preprocessing", "evaluation", "package", "export", "student", "all"]

_HEADLINE_METRICS = ("accuracy", "f1", "rmse", "r2")


def _metrics(metrics: dict[str, float], *, briefly: bool = False) -> str:
    shown = {name: value for name, value in metrics.items() if not briefly or name.endswith(_HEADLINE_METRICS)}
    return ", ".join(f"{name} {value:.4g}" for name, value in shown.items() if not (briefly and "balanced_" in name))


@app.command("list")
def list_(
    name: Annotated[str | None, typer.Argument(help="Only this name's versions.")] = None,
    kind: Annotated[Kind | None, typer.Option(case_sensitive=False, help="Without a name, model by default.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The newest versions to show.")] = 100,
    json: Json = False,
) -> None:
    """List versions, the newest first."""
    from registry.operations import models

    def for_people(found: "list[ArtifactSummary]") -> None:
        rows = [
            (f"{a.name}@{a.version}", a.kind, a.created_at, a.approved_by, a.size, _metrics(a.metrics, briefly=True))
            for a in found
        ]
        listing(["version", "kind", "created", "approved by", "bytes", "metrics"], rows, "There are none.")

    only = None if kind == "all" else kind or (None if name else "model")
    with open_gateway() as gateway:
        report(list(islice(gateway.every(models.recent, name, only), limit)), json, for_people)


def _in_brief(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_in_brief(item)}" for name, item in value.items() if item not in (None, []))
    if isinstance(value, list):
        more = [f"and {len(value) - 10:,} more"] if len(value) > 10 else []
        items = [f"({_in_brief(item)})" if isinstance(item, dict) else str(item) for item in value[:10]]
        return f"[{', '.join(items + more)}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _show(artifact: "ArtifactDetails") -> None:
    maker = f"run {artifact.run_id} of {artifact.pipeline}" if artifact.run_id else artifact.pipeline
    facts = {
        "made": f"{artifact.created_at:%Y-%m-%d %H:%M} UTC by {maker}",
        "approved": artifact.approved_at and f"{artifact.approved_at:%Y-%m-%d %H:%M} UTC by {artifact.approved_by}",
        "digest": artifact.digest,
        **{name: _in_brief(value) for name, value in artifact.record.items() if value is not None},
        "metrics": _metrics(artifact.metrics),
        "files": ", ".join(f"{file.path} ({counted(file.size, 'byte')})" for file in artifact.files),
        "derived": ", ".join(artifact.derived),
        "in use": "; ".join(artifact.uses),
    }
    say(f"{artifact.name}@{artifact.version}: {artifact.kind}")
    say(*(f"  {name.replace('_', ' '):<14}{value}" for name, value in facts.items() if value))


@app.command()
def show(reference: Newest, json: Json = False) -> None:
    """Show how a version was made, its metrics, its files and what uses it."""
    from registry.operations import models

    with open_gateway() as gateway:
        report(gateway.query(models.show, reference), json, _show)


@app.command()
def approve(
    reference: Version,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the approval back.")] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Approve a model's version. Pipelines follow the newest approved one."""
    from registry.operations import models

    with open_gateway() as gateway:
        model = gateway.command(models.approve, reference, revoke)
        newest = next((each for each in gateway.every(models.recent, model.name) if each.approved_at), None)
    followed = f"the newest approved version is {newest.name}@{newest.version}" if newest else "no version is approved"
    report(model, json, lambda _: say(f"{reference}: {'no longer approved' if revoke else 'approved'}; {followed}"))


@app.command()
def export(
    reference: Newest,
    folder: Annotated[Path | None, typer.Argument(help="By default NAME-VERSION.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
    json: Json = False,
) -> None:
    """Write a version's files into a folder."""
    from registry.files.writing import new_file
    from rowmill.gateway.artifact_files import download

    with open_gateway() as gateway:
        version, default_folder, files = download(gateway, reference)
    folder = folder or Path(default_folder)
    for path, data in files.items():
        try:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RowmillError(f"cannot create {error.filename}: {error.strerror}") from None
        with new_file(folder / path, overwrite=overwrite) as file:
            file.write(data)
    exported = {"version": version, "folder": str(folder), "files": list(files)}
    report(exported, json, lambda _: say(f"{version}: wrote {', '.join(files)} to {folder}"))


@app.command()
def delete(reference: Version, yes: Yes = False, json: Json = False) -> None:
    """Delete a version that is not in use, with its evaluations and packages."""
    from registry.operations import models

    with open_gateway() as gateway:
        confirm(f"Delete {reference}, with its evaluations and packages?", yes)
        report(gateway.command(models.delete, reference), json, lambda _: say(f"{reference}: deleted"))
