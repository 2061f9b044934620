"""Files and folders, as people save and type them."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from registry.errors import RowmillError
from registry.kinds.drafts import escape_variables, read_drafts

HEAD = "name: mood\nkind: enrich\ntarget: moods\n"
CLEAN = """\
name: mood
kind: enrich
target: moods
trigger: {kind: change}
transform:
  model: main/m
  params: {max_tokens: 50, temperature: 0.5}
  prompt: |
    Café 😀
    {{body}}
  outputs:
    - {column: mood, nullable: true}
budget:
  calls: 100000
  usd: 5.5
"""
AS_JSON = {
    "name": "mood",
    "kind": "enrich",
    "target": "moods",
    "trigger": {"kind": "change"},
    "transform": {
        "model": "main/m",
        "params": {"max_tokens": 50, "temperature": 0.5},
        "prompt": "Café 😀\n{{body}}\n",
        "outputs": [{"column": "mood", "nullable": True}],
    },
    "budget": {"calls": 100000, "usd": "5.5"},
}
SAME = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "markers": f"# A note\n---\n{CLEAN}...\n---\n",
    "empty members": CLEAN + "filter:\nadvanced:\ndescription: ~\n",
    "capitals": CLEAN.replace("enrich", "Enrich").replace("true", "True"),
    "trigger as a word": CLEAN.replace("{kind: change}", "change"),
    "quoted numbers": re.sub(r": ([\d.]+)", r': "\1"', CLEAN),
    "other spellings": CLEAN.replace("100000", "1e5").replace("5.5", "5.50").replace("50,", "50.0,"),
    "underscores": CLEAN.replace("100000", "100_000"),
    "merge": CLEAN.replace("calls: 100000", "<<: {calls: 100000, usd: 1}"),
    "json with escapes": json.dumps(AS_JSON),
    "json with tabs": json.dumps(AS_JSON, indent="\t", ensure_ascii=False),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_every_way_of_saving_a_file_means_the_same(read, content):
    assert read(content).as_written() == AS_JSON


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("[yes, no, on, off, NO]", ["yes", "no", "on", "off", "NO"]),
        ("[01, 007, 1.10, 1e3, 0x1F, 1_0, True]", ["01", "007", "1.10", "1e3", "0x1F", "1_0", "True"]),
        ("[2025-01-31, 12:30, =, .nan]", ["2025-01-31", "12:30", "=", ".nan"]),
        ("[1, 2.5, true]", [1, 2.5, True]),
    ],
)
def test_values_keep_their_spelling(read, written, values):
    assert (
        read(HEAD + f"transform: {{outputs: [{{column: a, values: {written}}}]}}").transform.outputs[0].values == values
    )


@pytest.mark.parametrize("text", ["2024", "007", "1.10", "1e3", "2025-01-31"])
def test_a_text_may_look_like_a_number(read, text):
    declaration = read(f"name: {text}\nkind: enrich\ntarget: t\ndescription: {text}")
    assert (declaration.name, declaration.description) == (text, text)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("filtre: a", "4: filtre: unknown member; did you mean 'filter'?"),
        ("advanced:\n  rows_per_cal: 2", "5: advanced.rows_per_cal: unknown member; did you mean 'rows_per_call'?"),
        ("target: again", "4: target: is given twice"),
        ("transform:\n  outputs:\n  - {column: a, description: b, c}", "6: transform.outputs[0]: 'c' has no value"),
        (
            "transform:\n  outputs:\n  - {column: a, description: b, type}",
            "a comma ends a value, unless it is in quotes",
        ),
        ("budget: {calls: 100,000}", "4: budget: '000' has no value; inside { } a comma ends a value"),
        ("budget:\n  calls: 100,000", "5: budget.calls: should be a number in plain digits, with no comma"),
        ("budget:\n  calls: 100.000", "5: budget.calls: 100.000 could be 100 or 100000"),
        ("budget:\n  usd: $5", "unit or currency sign, not '$5'"),
        ("budget:\n  calls:\n  usd: 5", "5: budget.calls: is empty"),
        ("budget: {}", "4: budget: sets no ceiling"),
        ("budget:\ncalls: 5", "5: calls: unknown member"),
        ("budget:\n\tcalls: 5", "indent with spaces, not tabs"),
        ("transform:\n  prompt: {{body}}", "5: transform.prompt: a value that starts with {{ needs quotes"),
        ("transform:\n  prompt: Classify: {{body}}", "put quotes around a value that holds ': '"),
        ("transform:\n  prompt: {{body}} in short", "put quotes around a value that holds brackets"),
        ("transform:\n  prompt: !include prompt.txt", "5: transform.prompt: !include is read as a YAML tag"),
        ("trigger:\n  cron: */5 * * * * *", "or starts with a sign"),
        ("filter: \"body ~ '\\d'\"", "a backslash is written \\\\"),
        ('description: "open\nfilter: a\n', "from line 4"),
        ("description: true", "4: description: should be text; put quotes around it"),
        ('description: "a\\0"', "4: description: holds a NUL character"),
        ('description: "\\ud83d"', "half of a \\u pair"),
        ("transform: {params: {temperature: .nan}}", "4: transform.params.temperature: should be a number"),
        ("generation: true", "4: generation: should be the whole number"),
        ("```", "remove the ``` fence"),
    ],
)
def test_a_slip_gets_one_message_with_its_line(read, rest, message):
    with pytest.raises(RowmillError) as refusal:
        read(HEAD + rest)
    assert re.fullmatch(r"p\.yaml:\d+: .*", str(refusal.value))
    assert message in str(refusal.value)


def test_json_gets_advice_about_json(write):
    with pytest.raises(RowmillError, match=r"^p\.json:3: .* a // comment, which JSON does not allow$"):
        read_drafts([write("p.json", '{"name": "a",\n// why\n"kind": "enrich"}')])


def doubling(first, again):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {again.replace('#', f'*a{n}')}\n" for n in range(25))


UNREADABLE = {
    "large": ("#" * 1_000_001, "is larger than 1,000,000 bytes"),
    "deep": ("[" * 40 + "]" * 40, "nests deeper than 32"),
    "deeper than the stack": ("- " * 2000, "nests deeper than 32"),
    "endless": ("a: &a [*a]", "nests deeper than 32"),
    "endless merge": ("a: &a {<<: *a}", "nests deeper than 32"),
    "doubling lists": (doubling("[]", "[#, #]"), "more than 100,000 values"),
    "doubling merges": (doubling("{}", "{<<: [#, #]}"), "more than 100,000 values"),
    "doubling text": (doubling("x" * 5000, "[#, #]"), "grows to more than 4,000,000 characters"),
    "latin-1": ("description: café au lait".encode("latin-1"), "is not UTF-8"),
    "empty": ("# nothing\n", "no declaration found in p.yaml"),
    "a list": ("- name: a", "p.yaml:1: should be a mapping of members such as name"),
}


@pytest.mark.parametrize(("content", "message"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_is_refused(read, content, message):
    with pytest.raises(RowmillError, match=message):
        read(content)


def test_the_problems_of_all_files_come_together_in_line_order(write):
    write("all/a.yaml", HEAD + "---\nname: b c\nkind: enrich\ntarget: ${T}\nadvanced: {rows_per_call: 0}\n")
    write("all/b.yml", "\n" + HEAD)
    write("all/c.json", '{"name": "c",\n"kind": "enrich"}')
    with pytest.raises(RowmillError) as refusal:
        read_drafts([Path("all"), Path("gone.yaml")])
    assert [line.split(": ")[:2] for line in str(refusal.value).splitlines()] == [
        ["all/a.yaml:5", "name"],
        ["all/a.yaml:7", "target"],
        ["all/a.yaml:8", "advanced.rows_per_call"],
        ["all/b.yml:2", "name"],
        ["all/c.json:1", "target"],
        ["gone.yaml", "No such file or directory"],
    ]
    assert "is declared in all/a.yaml too" in str(refusal.value)


def test_a_folder_gives_each_declaration_once_and_nothing_else(write):
    first = write("all/a.yaml", HEAD + "---\n" + HEAD.replace("mood", "second"))
    write("all/deep/b.JSON", '{"name": "third", "kind": "enrich", "target": "${T}"}')
    for other in "notes.md", ".hidden.yaml", ".git/c.yaml", "a.yaml~":
        write(f"all/{other}", "[")
    drafts = read_drafts([Path("all"), first], write("all/vars.yaml", "T: thirds"))
    assert [draft.declaration.target for draft in drafts] == ["moods", "seconds", "thirds"]


def test_a_variable_is_read_as_if_it_stood_there(read):
    declaration = read(
        HEAD + "description: v${V} ${ON} $${V} ${TEXT} $5 ${a-b}\nbudget: ${BUDGET}\n"
        "transform:\n  prompt: ${V}\n  params:\n    min_p: ${V}",
        'V: 1.10\nON: true\nTEXT: "${V}: #"\nBUDGET: {calls: 7}\nUNUSED:',
    )
    assert declaration.description == "v1.10 true ${V} ${V}: # $5 ${a-b}"
    assert (declaration.transform.prompt, declaration.transform.params) == ("1.10", {"min_p": 1.1})
    assert declaration.budget.calls == 7


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (None, "p.yaml:5: budget.calls: ${CALLS} has no value; give it one with --vars FILE"),
        ("CALS: 1", "p.yaml:5: budget.calls: ${CALLS} has no value; did you mean 'CALS'?"),
        ("CALLS:", "p.yaml:5: budget.calls: ${CALLS} has no value; it is left empty"),
        ("\n" * 9 + "CALLS: many", "p.yaml:5: budget.calls: should be a number"),
        ("CALLS=1", "vars.yaml:1: should be YAML or JSON that maps names to values"),
        ("CALLS: 1\nCALLS: 2", "vars.yaml:2: CALLS: is given twice"),
    ],
)
def test_a_bad_variable_is_named(read, variables, message):
    with pytest.raises(RowmillError, match=f"^{re.escape(message)}.*$"):
        read(HEAD + "budget:\n  calls: ${CALLS}", variables)


def test_a_list_cannot_be_put_into_a_text(read):
    with pytest.raises(RowmillError, match="must stand alone"):
        read(HEAD + "description: one of ${KINDS}", "KINDS: [a, b]")


quickly = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])


@quickly
@given(st.lists(st.sampled_from(["${A}", *'${}A \n\r\\"#é😀\x7f\x85\u2028\ufeff\ufffd'])).map("".join))
def test_any_text_survives_being_escaped_and_read(read, text):
    written = {"name": "n", "kind": "enrich", "target": "t", "description": text}
    assert read(json.dumps(escape_variables(written))).as_written() == written


@quickly
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text("\n\t :-,#&*!|>'\"%{}[]?~$01", max_size=4))
def test_a_damaged_file_is_read_or_refused_by_name(read, at, length, noise):
    try:
        declaration = read(CLEAN[:at] + noise + CLEAN[at + length :])
    except RowmillError as refusal:
        assert "p.yaml" in str(refusal)
    else:
        assert declaration.parse(declaration.as_written()) == declaration
