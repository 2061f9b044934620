"""How declarations and commands name artifacts."""

import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator

ArtifactKind = Literal["model", "preprocessing", "evaluation", "package", "export", "student"]

# Long enough for the default name, which is a job's name, a dot and a step's name.
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}"


class VersionName(NamedTuple):
    """`churn@3`, or `churn`, which leaves the version to whoever reads it."""

    name: str
    version: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        if not (match := re.fullmatch(f"({_NAME})(?:@([1-9][0-9]{{0,8}}))?", text)):
            raise ValueError("should be a name of letters, digits, _, . or -, or a name and a version such as churn@3")
        return cls(match[1], int(match[2]) if match[2] else None)


def _is_a_reference(text: str) -> str:
    VersionName.parse(text)
    return text


def _is_a_name(text: str) -> str:
    if not re.fullmatch(_NAME, text):
        raise ValueError("should be up to 200 letters, digits, _, . or -")
    return text


ArtifactName = Annotated[str, AfterValidator(_is_a_name)]
ArtifactReference = Annotated[str, AfterValidator(_is_a_reference)]
