"""The short form of the guided first pipeline. The Properties tab has the other fields."""

from functools import cache

from registry.kinds import registered
from rowmill.console.layouts import pipelines
from rowmill.console.layouts.fields import Field, Section
from rowmill.console.layouts.schemas import FormSchema

_NAMES = [
    Field("name", "Pipeline", "Its name cannot be changed once it is saved."),
    Field("target", "Target table", "It is created when you enable the pipeline."),
    pipelines.FILTER,
]
_OUTPUT = [
    Field("column", "Target column"),
    Field("type", "Column type", suggests=pipelines.TYPES),
    Field("description", "What the model is told"),
    pipelines.ALLOWED_VALUES,
]
_QUESTION = [
    Field("transform.prompt", "Prompt", "Each {{name}} is replaced by that column of the row.", "prompt"),
    Field("transform.outputs", "Outputs", "The columns that the model fills for each row.", "list", fields=_OUTPUT),
    Field("transform.model", "Model", "As provider/model.", suggests="models"),
    Field("transform.reasoning", "Reasoning", "Labelling seldom needs it, and it costs tokens."),
    Field("budget.calls", "Calls a day", "It waits for the next day at this ceiling."),
]
_SECTIONS = {
    "enrich": [Section("The question", _QUESTION), Section("Where the answers go", _NAMES)],
    "aggregate": [Section("The rollup", [pipelines.GROUP_KEYS, pipelines.MEASURES]), Section("Where it goes", _NAMES)],
}


@cache
def guide_form(kind: str) -> list[Section]:
    return FormSchema(registered.load(kind).declaration_type).filled_sections(_SECTIONS[kind])
