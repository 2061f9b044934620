"""The files of a first project, which `rowmill init` writes."""

from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from registry.db.statements import as_json
from registry.errors import RowmillError
from registry.kinds import registered
from registry.kinds.declaration_schema import declaration_schema
from registry.kinds.drafts import SCHEMA_SUFFIX, escape_variables
from registry.languages.documents import write_yaml
from registry.operations.first_drafts import labelling

SCHEMA_FILE = f"rowmill{SCHEMA_SUFFIX}"
SAMPLE_FILE, SAMPLE_TABLE = "tickets.csv", "tickets"

_FILES = Path(__file__).with_name("files")
_COMMENTS = {
    "target": "Rowmill creates this table, and keeps it current.",
    "capture": "This column should grow with each change of a row.",
    "transform": "Edit the prompt and the outputs. Each output becomes a column of the target.",
    "budget": "The most for one day. `usd: 5` limits dollars.",
}


class ProjectFiles(NamedTuple):
    written: list[str]
    # The files that existed already.
    kept: list[str]


def sample_declaration(model: str, labels: list[str]) -> dict[str, Any]:
    """A declaration for the rows of the sample file. Raises Invalid."""
    name = f"{SAMPLE_TABLE}_labels"
    declaration = {
        "name": name,
        "kind": "enrich",
        "source": SAMPLE_TABLE,
        "target": name,
        "trigger": {"kind": "change"},
        "transform": labelling(model, ["body"], labels),
        "budget": {"calls": 1000},
    }
    registered.parse_declaration(declaration)
    return declaration


def file_name(declaration: dict[str, Any]) -> str:
    return f"{declaration['name']}.yaml"


def write_project(folder: Path, declaration: dict[str, Any], *, with_sample: bool) -> ProjectFiles:
    """Write the declaration and its schema, and with `with_sample` also rows and settings. No file is replaced."""
    texts = {file_name(declaration): _as_yaml(declaration), SCHEMA_FILE: schema_text()}
    if with_sample:
        texts |= {name: (_FILES / name).read_text("utf-8") for name in (SAMPLE_FILE, "rowmill.toml")}
        texts[".gitignore"] = "# The data of the servers that `rowmill up` starts.\n.rowmill/\n"
    files = ProjectFiles([], [])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (files.written if _create(folder / name, text) else files.kept).append(str(folder / name))
    except OSError as error:
        raise RowmillError(f"{error.filename or folder}: {error.strerror}; name another folder") from None
    return files


def schema_text() -> str:
    return msgspec.json.format(as_json(declaration_schema())) + "\n"


def _create(path: Path, text: str) -> bool:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def _as_yaml(declaration: dict[str, Any]) -> str:
    text = StringIO()
    text.write(f"# yaml-language-server: $schema=./{SCHEMA_FILE}\n")
    for field, value in escape_variables(declaration).items():
        if field in _COMMENTS:
            text.write(f"# {_COMMENTS[field]}\n")
        write_yaml({field: value}, text)
    return text.getvalue()
