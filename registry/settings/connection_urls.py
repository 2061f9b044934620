"""The dialects of other databases, and the URLs that name them.

A dialect's name is also the name of its module in `registry.connectors`. The list is here, below that package,
because a mistake in a URL is reported when the settings are read.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from registry.settings import mysql_urls


class UrlRules(NamedTuple):
    # A regular expression for the URL's scheme.
    schemes: str
    # Raises ValueError if the URL has an option that the connector would not honour.
    check_options: Callable[[str], object] = lambda _: None


DIALECTS = {
    "postgresql": UrlRules("postgres(ql)?"),
    "mysql": UrlRules("mysql|mariadb", mysql_urls.parse_options),
}

PATTERN = f"^({'|'.join(rules.schemes for rules in DIALECTS.values())})://"


def dialect_of(url: str) -> str:
    """The dialect of a URL that matches PATTERN."""
    scheme = url.partition("://")[0]
    return next(name for name, rules in DIALECTS.items() if re.fullmatch(rules.schemes, scheme))
