"""The list of transforms, and finding the transform of a declaration or a plan."""

from registry.declarations.follow import Declaration
from registry.plans.plan import Plan
from registry.transforms.chat.transform import ChatTransform
from registry.transforms.embedding.transform import EmbeddingTransform
from registry.transforms.formulas.transform import FormulaTransform
from registry.transforms.per_row.transform import PerRowTransform
from registry.transforms.predict.transform import PredictTransform
from registry.transforms.python.transform import PythonTransform
from registry.transforms.rollup.transform import RollupTransform
from registry.transforms.transform import Transform

TRANSFORMS: tuple[type[Transform], ...] = (
    ChatTransform,
    PythonTransform,
    PredictTransform,
    EmbeddingTransform,
    FormulaTransform,
    RollupTransform,
)

_BY_NAME = {transform.declared_as: transform for transform in TRANSFORMS}
_BY_RECIPE = {transform.recipe_type: transform for transform in TRANSFORMS}


def declared_transform(declaration: Declaration) -> type[Transform]:
    return _BY_NAME[declaration.transform.type if declaration.kind == "enrich" else declaration.kind]


def transform_of(plan: Plan) -> Transform:
    return _BY_RECIPE[type(plan.recipe)](plan)


def per_row_transform_of(plan: Plan) -> PerRowTransform:
    """The transform of a plan whose rows workers compute."""
    transform = transform_of(plan)
    assert isinstance(transform, PerRowTransform)
    return transform
