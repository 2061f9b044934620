"""How the console presents each kind of pipeline."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache

from registry.declarations.follow import ONLY_FOR
from registry.kinds import registered
from rowmill.console.layouts import pipelines, workflows
from rowmill.console.layouts.fields import Section
from rowmill.console.layouts.schemas import FormSchema

# The transforms that call a provider, so that a limit in dollars and its batch API apply.
PAID_TRANSFORMS = ("llm", "embedding")


@dataclass(frozen=True)
class KindView:
    """The form, the wording and the controls of one kind."""

    name: str
    # Its entry in the dialog that creates a pipeline.
    label: str
    # The form. Its fields get their types, choices and defaults from the declaration's schema.
    sections: list[Section]
    # Builds a last section whose fields come from other schemas.
    extra_section: Callable[[], Section] | None = None
    # The fields of the schema that the form must not offer.
    foreign_fields: Collection[str] = ()
    # Whether the user may skip existing rows, and start a backfill.
    offers_backfills: bool = False

    # The rest is for kinds that work in runs.

    # Whether deploying starts a run, so that the dialog must ask for the run's values.
    runs_on_deploy: bool = False
    # Whether a run is a sequence of steps, rather than a graph of tables.
    has_steps: bool = False
    # What a full refresh does.
    full_refresh_effect: str = ""

    @property
    def has_runs(self) -> bool:
        return registered.KINDS[self.name].has_runs


KIND_VIEWS = {
    view.name: view
    for view in [
        KindView(
            "enrich",
            "Enrich: a model's answer or SQL for each row",
            pipelines.ENRICH,
            # A server never reads a file that a caller names.
            foreign_fields={*ONLY_FOR["aggregate"], "transform.prompt_file"},
            offers_backfills=True,
        ),
        KindView(
            "aggregate",
            "Aggregate: a rollup",
            pipelines.AGGREGATE,
            foreign_fields={*ONLY_FOR["enrich"], *pipelines.ONLY_FOR_ROWS},
        ),
        KindView(
            "sql",
            "SQL: tables built from SELECTs",
            workflows.SQL,
            runs_on_deploy=True,
            full_refresh_effect="rebuild its tables",
        ),
        KindView(
            "job",
            "Job: steps that load, check and notify",
            workflows.JOB,
            extra_section=workflows.steps,
            has_steps=True,
            full_refresh_effect="forget what it has seen",
        ),
    ]
}


@cache
def form_of(kind: str) -> list[Section]:
    """Return the form for a kind's declaration. A field that its layout does not place goes into a last section."""
    view, schema = KIND_VIEWS[kind], FormSchema(registered.load(kind).declaration_type)
    form = schema.filled_sections(view.sections)
    if view.extra_section:
        form.append(view.extra_section())
    placed = {field.path for section in form for field in section.fields}
    others = schema.fields(besides={"name", "kind", *view.foreign_fields, *placed})
    return [*form, Section("More", others, is_folded=True)] if others else form
