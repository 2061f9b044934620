"""The settings of the services that publish datasets: Kaggle and the Hugging Face hub."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from registry.validation import Document


def _names_a_variable(name: str) -> str:
    # The value may be the secret itself, pasted by mistake, so the message does not repeat it.
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or name.startswith(("hf_", "KGAT_")):
        raise ValueError("should be the name of the variable that holds the secret")
    return name


_Variable = Annotated[str, AfterValidator(_names_a_variable)]


class HubAccess(Document):
    """Where a hub is, and how to sign in. Without a token, only its public datasets can be read."""

    url: Annotated[str, Field(pattern=r"^https?://[^\s?#]+$")] | None = Field(default=None, repr=False)
    token_env: _Variable | None = None


class KaggleAccess(HubAccess):
    """Kaggle also accepts a user's name with a legacy API key."""

    user: str | None = None
    key_env: _Variable | None = None

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if bool(self.user) != bool(self.key_env) or (self.user and self.token_env):
            raise ValueError("takes either token_env, or both user and key_env")
        return self
