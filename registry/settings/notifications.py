"""Where notifications, and the webhooks and email of jobs, may be sent."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from registry.errors import SafeError
from registry.settings.secrets import secret_in
from registry.validation import Document, Listed, Whole

EndpointFormat = Literal["standard", "slack", "teams"]

_URL = r"^https?://"
_VARIABLE = r"^[A-Za-z_][A-Za-z0-9_]*$"
MAX_RECIPIENTS = 50

# Each is the name of an endpoint, or an email address.
Recipients = Annotated[
    list[Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,320}$")]], Listed, Field(max_length=MAX_RECIPIENTS)
]


def is_email_address(recipient: str) -> bool:
    return "@" in recipient


class Endpoint(Document):
    """An address that takes webhooks."""

    url: Annotated[str, Field(pattern=_URL)] | None = Field(default=None, repr=False)
    url_env: Annotated[str, Field(pattern=_VARIABLE)] | None = None
    format: EndpointFormat = "standard"
    secret_env: str | None = None

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("needs either url, or url_env with the name of a variable that holds the address")
        return self

    @property
    def address(self) -> str:
        address = self.url or secret_in(self.url_env)
        if not re.match(_URL, address):
            raise SafeError(f"{self.url_env} should hold an address that starts with http:// or https://")
        return address

    @property
    def secret(self) -> str:
        return secret_in(self.secret_env)


class Smtp(Document):
    """The mail server, and the addresses to which it may be asked to send."""

    host: str
    port: Annotated[Whole, Field(ge=1, le=65_535)] = 587
    security: Literal["starttls", "tls", "none"] = "starttls"
    user: str | None = None
    password_env: str | None = None
    sender: str
    recipients: list[str]

    @property
    def password(self) -> str:
        return secret_in(self.password_env)
