"""The settings and the environment of a simulated fleet, which keep it away from the user's real servers."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from registry.providers import price_list
from registry.settings.model import Settings
from registry.settings.providers import Provider

# Short waits, so that retries which take minutes in production take a second in a test.
SHORT_WAITS = {
    "catalog_seconds": 0.3,
    "retry_seconds": 0.05,
    "batch_poll_seconds": 0.1,
    "probe_seconds": 0.2,
    "max_probe_seconds": 0.5,
    "training_niceness": 0,
}
# These settings lead to real systems, so they are never taken from a project's rowmill.toml.
_DESTINATIONS = (
    "database_url",
    "redis_url",
    "connections",
    "endpoints",
    "smtp",
    "notify",
    "export_folder",
    "fetch_allow",
)
_NO_SECRETS: dict[str, Any] = {"api_key_env": "", "api_key_command": None, "headers": None}
# Any other variable could hold a provider's key, name a proxy, or override a setting.
_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "TZ")


def simulated_settings(config: Path | None, overrides: Mapping[str, Any], simulator_url: str) -> dict[str, Any]:
    """Merge a project's settings with a test's overrides, and point every provider at the simulator."""
    project = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    fields = {name: value for name, value in project.items() if name not in _DESTINATIONS} | SHORT_WAITS
    fields = _merged(fields, overrides)
    # Parsing adds the built-in providers, which must be redirected too.
    providers = Settings.parse(fields).providers
    return fields | {"providers": {name: _redirected(provider, simulator_url) for name, provider in providers.items()}}


def _redirected(provider: Provider, simulator_url: str) -> dict[str, Any]:
    # The simulator stands in for the provider, so the prices of the real address still apply.
    changes = {"base_url": f"{simulator_url}/v1", "prices_from": price_list.seller_of(provider)} | _NO_SECRETS
    return _merged(provider.as_written(), changes)


def inherited_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}


def toml_text(settings: Mapping[str, Any]) -> str:
    """Format settings as the content of a rowmill.toml."""
    return "".join(f"{name} = {_toml_value(value)}\n" for name, value in settings.items())


def _toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml_value(name)} = {_toml_value(item)}" for name, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False, default=str)


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested tables. An override of None removes the setting."""
    merged = dict(base)
    for name, value in overrides.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping):
            merged[name] = _merged(merged.get(name, {}), value)
        else:
            merged[name] = value
    return merged
