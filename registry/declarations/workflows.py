"""The fields that the declarations of SQL pipelines and jobs share."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from registry.declarations.texts import Name
from registry.declarations.triggers import RunTrigger
from registry.settings.notifications import Recipients
from registry.validation import Document
from registry.values import Real, Whole

MAX_VALUE_CHARACTERS = 10_000


def _is_a_word(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", text):
        raise ValueError("should be up to 63 small letters, digits or _, and not start with a digit")
    return text


Word = Annotated[str, AfterValidator(_is_a_word)]


class RunLimits(Document):
    """The most that one run may take."""

    seconds: Annotated[Real, Field(gt=0)] | None = None
    rows: Annotated[Whole, Field(ge=1)] | None = None
    bytes: Annotated[Whole, Field(ge=1)] | None = None


class Runnable(Document):
    """The declaration of a pipeline that works in runs."""

    name: Name
    description: str | None = None
    trigger: RunTrigger = RunTrigger()
    limits: RunLimits = RunLimits()
    notify: Recipients | None = None
    vars: dict[Word, Annotated[str, Field(max_length=MAX_VALUE_CHARACTERS)]] = Field(
        default_factory=dict, max_length=200
    )
