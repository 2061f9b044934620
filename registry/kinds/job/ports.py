"""The types of what steps pass to each other, beside rows."""

from typing import Literal, NamedTuple

from registry.declarations.artifacts import ArtifactKind

# An approval is a quality gate's decision. Its artifact is the model that passed.
Port = ArtifactKind | Literal["approval"]

NOUNS: dict[Port, str] = {
    "model": "a model",
    "preprocessing": "fitted preprocessing",
    "evaluation": "an evaluation",
    "package": "a package",
    "export": "an export",
    "approval": "an approval",
}


class Wire(NamedTuple):
    """A field that takes an earlier step's artifact."""

    step: str
    accepts: tuple[Port, ...]
    # Whether the step also runs if the earlier step gave nothing.
    is_optional: bool = False
