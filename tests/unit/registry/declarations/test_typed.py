"""Declarations in Python mean what the same declarations in YAML mean."""

import ast
import copy
from pathlib import Path

import pytest

from registry.errors import Problem, RowmillError
from registry.kinds.drafts import read_drafts
from rowmill import declarations as d
from rowmill.api import declarations_stub

ROOT = Path(__file__).parents[4]
FILE = """\
from rowmill.declarations import Enrichment, Output, Transform

print("loading")
transform = Transform(
    model="main/m",
    prompt_file="mood.txt",
    outputs=[Output(column="mood")],
)
moods = [Enrichment(name=name, source=name, target=f"{name}_moods", transform=transform) for name in ("a", "b")]
first = moods[0]
"""


def test_the_stub_is_as_make_client_writes_it():
    written = ast.parse((ROOT / "rowmill/declarations.pyi").read_text())
    assert ast.dump(written) == ast.dump(ast.parse(declarations_stub.source()))


@pytest.mark.parametrize("folder", sorted(ROOT.glob("examples/*/schema.sql")), ids=lambda path: path.parent.name)
def test_every_example_can_be_written_in_python(folder):
    classes = {"enrich": d.Enrichment, "aggregate": d.Rollup, "sql": d.SqlPipeline, "job": d.Job}
    for draft in read_drafts([folder.parent, *folder.parent.glob("declarations.py")], ROOT / "examples/vars.yaml"):
        written = draft.as_written()
        assert classes[written["kind"]](**written).as_written() == written


def test_a_class_implies_its_kind_or_type_and_parts_may_be_plain():
    rollup = d.Rollup(
        name="r",
        source="s",
        target="t",
        trigger="change",
        group_by=("shop", d.GroupKey(column="at", period="day", as_="day")),
        measures=[d.Measure(name="n", function="count")],
    )
    assert rollup.as_written() == {
        "name": "r",
        "kind": "aggregate",
        "source": "s",
        "target": "t",
        "trigger": {"kind": "change"},
        "group_by": [{"column": "shop"}, {"column": "at", "period": "day", "as": "day"}],
        "measures": [{"name": "n", "function": "count"}],
    }
    assert rollup == d.Rollup(**rollup.as_written()) == copy.deepcopy(rollup)
    job = d.Job(name="j", steps=[d.StopStep(name="end")])
    assert job.as_written() == {"name": "j", "kind": "job", "steps": [{"name": "end", "type": "stop"}]}


def test_a_mistake_is_raised_where_it_is_made():
    with pytest.raises(d.Invalid, match="nulable: unknown member; did you mean 'nullable'"):
        d.Output(column="mood", nulable=True)
    with pytest.raises(d.Invalid, match="kind: a Rollup is always aggregate"):
        d.Rollup(name="r", target="t", kind="enrich")


def test_a_named_file_is_run_and_its_problems_have_lines(write, capsys):
    write("mood.txt", "{{body}}")
    path = write("moods.py", FILE)
    first, second = read_drafts([path])
    assert (second.declaration.name, first.declaration.transform.prompt) == ("b", "{{body}}")
    problems = [Problem(("transform", "outputs", 0, "type"), "bad"), Problem(("source",), "bad")]
    assert first.locate(problems) == [f"{path}:7: transform.outputs[0].type: bad", f"{path}:9: source: bad"]
    assert capsys.readouterr() == ("", "loading\n")


def test_no_python_file_in_a_folder_is_run(write, capsys):
    with pytest.raises(RowmillError, match=r"a \.py file must be named itself"):
        read_drafts([write("moods.py", FILE).parent])
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('column="mood"', 'column="_mood"', ":7: .*starts with _"),
        ("mood.txt", "none.txt", ":9: transform.prompt_file: there is no file"),
        ('print("loading")', "1 / 0", ":3: ZeroDivisionError: division by zero"),
        ('print("loading")', "raise SystemExit(2)", ":3: SystemExit: 2"),
        ('print("loading")', "def", ":3: invalid syntax"),
        ("name=name", 'name="a"', ":9: name: is declared in"),
        ("first = moods[0]", "del moods", ": holds no declaration"),
    ],
)
def test_a_bad_file_gets_one_message(write, old, new, message):
    write("mood.txt", "{{body}}")
    with pytest.raises(RowmillError, match=rf"^moods.py{message}.*$"):
        read_drafts([write("moods.py", FILE.replace(old, new))])
