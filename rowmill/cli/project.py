"""Commands that start a project: `init` and `schema`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from rowmill.cli.session import Json, open_gateway
from rowmill.cli.terminal import report, say

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="By default this one.")] = Path(),
    table: Annotated[str | None, typer.Option(metavar="T", help="Draft a declaration for this table.")] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="What the model chooses from. By default, sentiments.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="PROVIDER/MODEL", help="The model that labels.")] = None,
    json: Json = False,
) -> None:
    """Write a first project, with sample rows or for a table of yours. It overwrites nothing."""
    from registry.operations import first_drafts
    from rowmill import starter

    values = [label.strip() for label in (labels or "").split(",") if label.strip()]
    if labels is not None and len(set(values)) < 2:
        raise typer.BadParameter("should be two or more, with commas between them", param_hint="--labels")
    if table is None:
        draft = first_drafts.FirstDraft(starter.sample_declaration(model or first_drafts.default_model(), values), [])
        commands = [f"cd {shlex.quote(str(folder))}"] if folder != Path() else []
        commands += [
            "rowmill up   # leave it running, and go on in a second terminal in this folder",
            f"rowmill load {starter.SAMPLE_FILE} --table {starter.SAMPLE_TABLE}",
            *_next_commands(Path(starter.file_name(draft.declaration)), draft.declaration),
        ]
    else:
        with open_gateway() as gateway:
            draft = gateway.query(first_drafts.for_table, table, model=model, labels=values)
        commands = _next_commands(folder / starter.file_name(draft.declaration), draft.declaration)
    files = starter.write_project(folder, draft.declaration, with_sample=table is None)
    notes = [] if str(folder / starter.file_name(draft.declaration)) in files.kept else draft.notes

    def for_people(_: object) -> None:
        say(*(f"wrote {path}" for path in files.written), *(f"kept {path} as it was" for path in files.kept))
        say(*(f"note: {note}" for note in notes), "", "Next:", *(f"  {command}" for command in commands))

    result = {"name": draft.declaration["name"], **files._asdict(), "notes": notes, "next": commands}
    report(result, json, for_people)


def _next_commands(path: Path, declaration: dict[str, Any]) -> list[str]:
    file, name = shlex.quote(str(path)), declaration["name"]
    look = "try" if "transform" in declaration else "preview"
    return [
        f"rowmill save {file} && rowmill {look} {name}   # shows a few results, and writes none",
        f"rowmill apply {file} --enable --wait",
    ]


@app.command()
def schema(json: Json = False) -> None:
    """Print the JSON Schema of declarations, for editors. It needs no database."""
    from rowmill import starter

    print(starter.schema_text(), end="")
