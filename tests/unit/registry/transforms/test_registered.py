"""Each type of recipe has a transform and declares its capabilities, and none of those is stored."""

from typing import get_args

import msgspec
import pytest

from registry.declarations.transforms import TransformDeclaration
from registry.plans.recipes import Recipe
from registry.transforms.registered import TRANSFORMS

CAPABILITIES = (
    "costs_money",
    "is_computed_in_sql",
    "is_keyed_by_source",
    "system_columns",
    "outputs",
    "provider",
    "members",
    "keeps_history",
)
STORED = (
    b'{"type":"Question","provider":"openai","model":"m","form":{},"inputs":[],"outputs":[],"members":null}',
    b'{"type":"Formulas","outputs":[],"members":null}',
    b'{"type":"Rollup","keys":[],"measures":[],"slots":["count(*)"],"from_state":[],"keeps_history":true,"digest":7}',
)


def test_each_type_of_recipe_has_one_transform():
    assert sorted(transform.recipe_type.__name__ for transform in TRANSFORMS) == sorted(
        recipe_type.__name__ for recipe_type in get_args(Recipe)
    )


def test_each_type_that_can_be_declared_has_a_transform():
    declarable = {"aggregate", *get_args(TransformDeclaration.model_fields["type"].annotation)}
    assert {transform.declared_as for transform in TRANSFORMS} == declarable


@pytest.mark.parametrize("recipe_type", get_args(Recipe))
def test_a_recipe_declares_every_capability(recipe_type):
    assert [name for name in CAPABILITIES if not hasattr(recipe_type, name)] == []


@pytest.mark.parametrize("stored", STORED)
def test_a_stored_recipe_is_written_back_as_it_was(stored):
    assert msgspec.json.encode(msgspec.json.decode(stored, type=Recipe)) == stored
