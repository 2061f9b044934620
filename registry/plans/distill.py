"""The part of a plan that says how its model is distilled."""

from msgspec import Struct

from registry.plans.encoders import PinnedEncoder

# The value of `_answered_by` in a student's row. A fallback's name always has a slash.
STUDENT = "student"


class Distill(Struct, frozen=True):
    """It is no part of the recipe, so adding it changes no request and makes no row stale."""

    tolerance: float
    # As it was declared, and the version that it was pinned to. Both are None for a student that reads only words.
    encoder_name: str | None
    encoder: PinnedEncoder | None
