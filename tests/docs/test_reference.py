"""The references agree with the models, and every example works."""

import re
import tomllib
from pathlib import Path

import pytest

from registry.declarations import follow, transforms, triggers, workflows
from registry.kinds.drafts import read_drafts
from registry.kinds.job import declaration as jobs
from registry.kinds.job.step import Step
from registry.kinds.job.steps import STEP_TYPES
from registry.kinds.sql import declaration as sql_pipelines
from registry.kinds.sql import fields as sql_fields
from registry.operations import applying
from registry.plans.target_names import SYSTEM_COLUMNS
from registry.settings import model as settings
from registry.settings import providers
from registry.settings.sections import Section
from registry.validation import Document
from rowmill.cli import declarations as commands

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(schema.parent for schema in ROOT.glob("examples/*/schema.sql"))
VARIABLES = ROOT / "examples/vars.yaml"
PAGES = {name: (ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("declarations", "settings")}
PAGES["settings"] += (ROOT / "docs/prices.md").read_text("utf-8")
PAGES["declarations"] += "".join(
    (ROOT / f"docs/{name}.md").read_text("utf-8")
    for name in (
        "groups",
        "budgets",
        "sql",
        "rollups",
        "joined-rollups",
        "settle",
        "chains",
        "lookups",
        "embeddings",
        "structured-outputs",
        "child-tables",
        "write-back",
        "django-and-rails",
        "cursors",
        "sql-pipelines",
        "checks",
        "runs",
        "jobs",
        "steps",
        "datasets",
        "hubs",
        "javascript",
        "publishing",
    )
)
MODELS = {
    value: "settings" if module in (settings, providers) and value is not providers.Budget else "declarations"
    for module in (follow, transforms, triggers, sql_pipelines, sql_fields, jobs, workflows, settings, providers)
    for value in vars(module).values()
    if isinstance(value, type) and issubclass(value, Document | Section) and value not in (Document, Section)
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def rows(page, member):
    return re.findall(rf"^\| `{member}` \|.*", PAGES[page], re.MULTILINE)


def defaults(document):
    if issubclass(document, Section):
        return {name: getattr(document, name, None) for name in document.members()}
    return {field.alias or name: field.default for name, field in document.model_fields.items()}


@pytest.mark.parametrize("document", MODELS, ids=lambda document: document.__name__)
def test_every_member_has_a_row_with_its_default(document):
    for name, default in defaults(document).items():
        found = rows(MODELS[document], name) or re.findall(f"under `{name}`", PAGES[MODELS[document]])
        assert found, name
        if isinstance(default, str | bool) and default != "":
            assert any(f"| `{str(default).lower()}` |" in row.lower() for row in found), name
        elif isinstance(default, int | float):
            assert any(f"| {default:,.12g} |" in row or "| the cores" in row for row in found), name


@pytest.mark.parametrize("kind", STEP_TYPES)
def test_each_kind_of_step_has_a_row_with_its_members(kind):
    members = STEP_TYPES[kind].model_fields.keys() - Step.model_fields.keys()
    assert members in [set(re.findall(r"`(\w+)`", row.split("|")[2])) for row in rows("declarations", kind)]
    told = re.search(
        rf"\b{kind}(?: and branch)? \(([^)]*)\)", (ROOT / "rowmill/mcp/grammar.md").read_text().partition("A job:")[2]
    )
    assert members <= set(re.findall(r"\w+", told[1]))


def test_every_system_column_and_placeholder_has_a_row():
    names = [*SYSTEM_COLUMNS, *("{{" + name + "}}" for name in follow.MEMBER_PLACEHOLDERS)]
    assert [name for name in names if not rows("declarations", re.escape(name))] == []


@pytest.mark.parametrize("block", blocks("declarations", "yaml"), ids=lambda block: block.split()[1])
def test_the_declarations_in_the_reference_pass_check(block, write, capsys):
    commands.check([write("p.yaml", block)])
    assert capsys.readouterr().out.endswith(": valid\n")


@pytest.mark.parametrize("block", blocks("settings", "toml"), ids=lambda block: block.split()[0])
def test_the_settings_in_the_reference_are_valid(block):
    members = tomllib.loads(block)
    assert members.get("providers", {}).keys() <= settings.Settings.parse(members).providers.keys()


@pytest.mark.system
@pytest.mark.parametrize("folder", EXAMPLES, ids=lambda folder: folder.name)
def test_an_example_passes_check_and_applies(site, folder, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.chdir(folder)
    packages = settings.Settings.parse(tomllib.loads("".join(path.read_text() for path in folder.glob("rowmill.toml"))))
    site.configure(python_packages=packages.python_packages)
    paths = [folder, *folder.glob("declarations.py")]
    commands.check(paths, VARIABLES)
    assert capsys.readouterr().out.endswith(": valid\n")
    site.sql((folder / "schema.sql").read_text())
    results = applying.apply(site.db, "test", read_drafts(paths, VARIABLES), enable=True)
    assert {(applied.change, applied.enabled) for applied in results} == {("created", True)}
    assert [note for applied in results for note in applied.notes if "run" not in note] == []
