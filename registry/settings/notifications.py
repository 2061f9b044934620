"""Where notifications, and the webhooks and email of jobs, may be sent."""

import re
from typing import Annotated, Literal

from registry.errors import Problem, SafeError
from registry.settings.secrets import secret_in
from registry.settings.sections import Section
from registry.values import Limits, Listed, Whole

EndpointFormat = Literal["standard", "slack", "teams"]

_URL = r"^https?://"
_VARIABLE = r"^[A-Za-z_][A-Za-z0-9_]*$"
MAX_RECIPIENTS = 50

# Each is the name of an endpoint, or an email address.
Recipients = Annotated[
    list[Annotated[str, Limits(pattern=r"^[^\x00-\x1f]{1,320}$")]], Listed, Limits(max_length=MAX_RECIPIENTS)
]


def is_email_address(recipient: str) -> bool:
    return "@" in recipient


class Endpoint(Section):
    """An address that takes webhooks."""

    url: Annotated[str, Limits(pattern=_URL)] | None = None
    url_env: Annotated[str, Limits(pattern=_VARIABLE)] | None = None
    format: EndpointFormat = "standard"
    secret_env: str | None = None

    def contradictions(self) -> list[Problem]:
        if (self.url is None) == (self.url_env is None):
            return [Problem((), "needs either url, or url_env with the name of a variable that holds the address")]
        return []

    @property
    def address(self) -> str:
        address = self.url or secret_in(self.url_env)
        if not re.match(_URL, address):
            raise SafeError(f"{self.url_env} should hold an address that starts with http:// or https://")
        return address

    @property
    def secret(self) -> str:
        return secret_in(self.secret_env)


class Smtp(Section):
    """The mail server, and the addresses to which it may be asked to send."""

    host: str
    port: Annotated[Whole, Limits(ge=1, le=65_535)] = 587
    security: Literal["starttls", "tls", "none"] = "starttls"
    user: str | None = None
    password_env: str | None = None
    sender: str
    recipients: list[str]

    @property
    def password(self) -> str:
        return secret_in(self.password_env)
