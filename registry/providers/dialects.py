"""Finding a provider's dialect.

The setting `Provider.api` lists the dialects. Each of its values names a module of this package, which sets `DIALECT`
to its subclass of `Dialect`. The list is kept in the settings because they may not import this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from registry.settings.providers import Provider

if TYPE_CHECKING:
    from registry.providers.dialect import Dialect


def dialect_of(provider: Provider) -> "Dialect":
    dialect: type[Dialect] = import_module(f"{__package__}.{provider.api}").DIALECT
    return dialect(provider)
