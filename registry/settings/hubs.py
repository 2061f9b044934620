"""The settings of the services that publish datasets: Kaggle and the Hugging Face hub."""

import re
from typing import Annotated

from registry.errors import Problem
from registry.settings.sections import After, Section
from registry.values import Limits


def _names_a_variable(name: str) -> str:
    # The value may be the secret itself, pasted by mistake, so the message does not repeat it.
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or name.startswith(("hf_", "KGAT_")):
        raise ValueError("should be the name of the variable that holds the secret")
    return name


_Variable = Annotated[str, After(_names_a_variable)]


class HubAccess(Section):
    """Where a hub is, and how to sign in. Without a token, only its public datasets can be read."""

    url: Annotated[str, Limits(pattern=r"^https?://[^\s?#]+$")] | None = None
    token_env: _Variable | None = None


class KaggleAccess(HubAccess):
    """Kaggle also accepts a user's name with a legacy API key."""

    user: str | None = None
    key_env: _Variable | None = None

    def contradictions(self) -> list[Problem]:
        if bool(self.user) != bool(self.key_env) or (self.user and self.token_env):
            return [Problem((), "takes either token_env, or both user and key_env")]
        return []
