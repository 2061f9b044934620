"""The console's forms offer every field of the declarations."""

import pytest

from registry.declarations.lookups import LookupDeclaration
from registry.declarations.outputs import OutputDeclaration
from registry.declarations.rollups import GroupKeyDeclaration, Measure
from registry.declarations.transforms import InputDeclaration
from registry.kinds import registered
from registry.kinds.job.steps import STEP_TYPES
from registry.kinds.sql.fields import Source, Stage
from rowmill.console.kind_views import KIND_VIEWS, form_of
from rowmill.console.layouts.guide import guide_form
from rowmill.console.layouts.schemas import FormSchema


def fields_of(kind):
    return [field for section in form_of(kind) for field in section.fields]


def item_fields(kind, path):
    (field,) = [field for field in fields_of(kind) if field.path == path and field.fields]
    return field.fields


def names(model):
    return {field.alias or name for name, field in model.model_fields.items()}


@pytest.mark.parametrize("kind", KIND_VIEWS)
def test_each_field_of_a_kind_has_a_control(kind):
    foreign = {"name", "kind", *KIND_VIEWS[kind].foreign_fields}
    paths = FormSchema(registered.load(kind).declaration_type).paths()
    wanted = {path for path in paths if foreign.isdisjoint({path, path.partition(".")[0]})}
    assert wanted <= {field.path for field in fields_of(kind) if field.widget != "mode"}


@pytest.mark.parametrize("kind", KIND_VIEWS)
def test_no_field_is_offered_twice_and_no_choice_is_left_out(kind):
    places = [(field.path, field.widget, str(field.when)) for field in fields_of(kind)]
    assert len(set(places)) == len(places)
    (trigger,) = [field for field in fields_of(kind) if field.path == "trigger.kind"]
    assert {"schedule", "change"} <= set(trigger.choices)


@pytest.mark.parametrize(
    ("kind", "path", "model"),
    [
        ("enrich", "lookups", LookupDeclaration),
        ("enrich", "transform.inputs", InputDeclaration),
        ("enrich", "transform.outputs", OutputDeclaration),
        ("aggregate", "group_by", GroupKeyDeclaration),
        ("aggregate", "measures", Measure),
        ("sql", "sources", Source),
        ("sql", "stages", Stage),
    ],
)
def test_each_field_of_an_item_has_a_control(kind, path, model):
    assert {field.path for field in item_fields(kind, path)} == names(model)


def test_each_field_of_each_step_has_a_control():
    for type_, model in STEP_TYPES.items():
        shown = [field for field in item_fields("job", "steps") if not field.when or type_ in field.when[".type"]]
        assert {field.path.partition(".")[0] for field in shown} == names(model), type_


@pytest.mark.parametrize("kind", ["enrich", "aggregate"])
def test_the_guide_shows_a_part_of_the_whole_form(kind):
    shown = {field.path for section in guide_form(kind) for field in section.fields}
    assert shown - {field.path for field in fields_of(kind)} == {"name"}
