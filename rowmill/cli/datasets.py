"""`rowmill datasets`."""

from typing import Annotated

import typer

from registry.errors import counted
from registry.operations import kept_datasets
from registry.operations.kept_datasets import DatasetVersion
from rowmill.cli.session import Json, Yes, open_gateway
from rowmill.cli.terminal import confirm, listing, report, say

app = typer.Typer(no_args_is_help=True, help="The numbered versions of the datasets that jobs keep.")

Dataset = Annotated[str, typer.Argument(metavar="NAME[@VERSION]")]


@app.command("list")
def list_(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None, json: Json = False) -> None:
    """List the versions of all datasets, or of one."""

    def for_people(found: list[DatasetVersion]) -> None:
        rows = [(v.name, v.version, v.rows, v.created_at, v.job, v.run_id, _pins(v)) for v in found]
        listing(
            ["dataset", "version", "rows", "created", "job", "run", "pinned by"], rows, "No job has kept a dataset."
        )

    with open_gateway() as gateway:
        report(gateway.query(kept_datasets.every, dataset=name), json, for_people)


@app.command()
def pin(dataset: Dataset, json: Json = False) -> None:
    """Keep a version however old it gets. A name alone means its latest version."""
    with open_gateway() as gateway:
        report(gateway.command(kept_datasets.pin, dataset), json, _say_pins)


@app.command()
def unpin(dataset: Dataset, json: Json = False) -> None:
    """Let retention remove a version again."""
    with open_gateway() as gateway:
        report(gateway.command(kept_datasets.unpin, dataset), json, _say_pins)


@app.command()
def delete(dataset: Dataset, yes: Yes = False, json: Json = False) -> None:
    """Delete one version, or all versions of a name."""
    with open_gateway() as gateway:
        confirm(f"Delete {dataset if '@' in dataset else f'every version of {dataset}'}?", yes)
        deleted = gateway.command(kept_datasets.delete, dataset)
        report(deleted, json, lambda found: say(f"{found[0].name}: deleted {counted(len(found), 'version')}"))


def _pins(version: DatasetVersion) -> str:
    return ", ".join(["hand", *version.read_by] if version.is_pinned else version.read_by)


def _say_pins(version: DatasetVersion) -> None:
    state = f"pinned by {pins}" if (pins := _pins(version)) else "not pinned"
    say(f"{version.name}@{version.version}: {state}")
