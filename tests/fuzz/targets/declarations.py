"""Declarations in YAML and JSON. One that is accepted reads back unchanged from what `show` would print."""

import json
from pathlib import Path

from registry.errors import RowmillError
from registry.kinds.drafts import read_drafts
from registry.languages.documents import escape_variables, read_documents, read_variables, write_yaml

_FOLDER = Path(__file__).parents[3] / "examples"
_VARIABLES = read_variables(_FOLDER / "vars.yaml")
_FILES = sorted(_FOLDER.glob("*/*.yaml"))

EXAMPLES = [
    *(
        "".join(line for line in document.splitlines(keepends=True) if not line.startswith("#"))
        for path in _FILES
        for document in path.read_text().split("\n---\n")
    ),
    *(json.dumps(document.value) for path in _FILES for document in read_documents(path, _VARIABLES)),
]
WORDS = [
    *("&a ", "*a", "<<: ", "!!binary ", "!!int ", "!!float ", "!!set ", "!x ", "? ", "- ", ": ", "|\n", ">-\n"),
    *("\n---\n", "%YAML 1.1\n---\n", "%YAML 1.3\n---\n", "~", "[]", "{}", "[[1]]", "{a: 1}", '""', ".inf", "0x1F"),
    *("2025-01-31", "${MODEL}", "$${MODEL}", "$$${MODEL}", "${X}", "{{a}}", "{{ run.a }}", r"\ud800", r"\u0085", r"\n"),
]


def check(text: str, folder: Path) -> None:
    (path := folder / "declaration.yaml").write_bytes(text.encode())
    try:
        drafts = read_drafts([path], _VARIABLES)
    except RowmillError:
        return
    for draft in drafts:
        draft.locate(draft.declaration.missing_fields())
        with path.open("w", encoding="utf-8") as file:
            write_yaml(escape_variables(draft.as_written()), file)
        try:
            (again,) = read_drafts([path])
        except RowmillError as error:
            raise AssertionError(f"it is refused when it is read back: {error}") from None
        assert again.as_written() == draft.as_written()
