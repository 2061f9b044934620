"""`prompt_file` is read beside the declaration's file, and by nothing that takes a declaration from a caller."""

import pytest

from registry.errors import Invalid, Problem, RowmillError
from registry.kinds.drafts import draft_from, read_drafts

DECLARATION = """\
name: mood
kind: enrich
target: moods
transform:
  model: main/m
  prompt_file: mood.txt
  outputs: [{column: mood}]
"""


def read(folder, content, declaration=DECLARATION):
    if content is not None:
        (folder / "mood.txt").write_bytes(content)
    (folder / "mood.yaml").write_text(declaration)
    return read_drafts([folder])[0]


def test_the_text_is_stored_as_the_prompt_whatever_its_line_endings(tmp_path):
    draft = read(tmp_path, "\ufeffCafé ${NAME}\r\n{{body}}\r\n".encode())
    transform = draft.as_written()["transform"]
    assert (transform["prompt"], "prompt_file" in transform) == ("Café ${NAME}\n{{body}}\n", False)
    assert draft.locate([Problem(("transform", "prompt"), "bad")]) == [f"{draft.path}:6: transform.prompt: bad"]


@pytest.mark.parametrize(
    ("content", "field", "message"),
    [
        (None, "prompt_file: mood.txt", "there is no file .*mood.txt"),
        (None, "prompt_file: .", "there is no file"),
        (b" \n", "prompt_file: mood.txt", ".* is empty"),
        (b"\xff\xfe", "prompt_file: mood.txt", ".* is not UTF-8 text"),
        (b"a\0", "prompt_file: mood.txt", ".* is not UTF-8 text"),
        (b"a" * 1_000_001, "prompt_file: mood.txt", ".* is larger than 1,000,000 bytes"),
        (b"a", "prompt_file: [mood.txt]", "should be the path of one file"),
        (b"a", "prompt_file: mood.txt\n  prompt: b", "give prompt or prompt_file, not both"),
    ],
    ids=range(8),
)
def test_a_bad_file_gets_one_message_with_its_line(tmp_path, content, field, message):
    with pytest.raises(RowmillError, match=rf"^\S+mood.yaml:6: transform.prompt_file: {message}.*$"):
        read(tmp_path, content, DECLARATION.replace("prompt_file: mood.txt", field))


def test_a_declaration_from_a_caller_names_no_file(tmp_path):
    (path := tmp_path / "mood.txt").write_text("{{body}}")
    with pytest.raises(Invalid, match=r"^transform.prompt_file: .* never by a server; send the file's text as prompt$"):
        draft_from({"name": "mood", "kind": "enrich", "target": "moods", "transform": {"prompt_file": str(path)}})
