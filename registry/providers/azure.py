"""Azure OpenAI, and gateways that copy it: OpenAI's requests and replies, with another address and key header."""

from urllib.parse import quote

from registry.providers.openai import OpenAI

# The newest dated version. Reasoning models refuse 2024-10-21, which is the newest that is no preview.
_DATED_VERSION = "2025-04-01-preview"


class Azure(OpenAI):
    @property
    def follows_azure(self) -> bool:
        return True

    @property
    def api_version(self) -> str:
        """The version in the settings. Otherwise `v1`, unless the host is a gateway, which may not have that path."""
        is_resource = self.is_azure_host and ".azure-api." not in self.host
        has_v1 = is_resource or self.provider.base_url.endswith("/openai/v1")
        return self.provider.api_version or ("v1" if has_v1 else _DATED_VERSION)

    def url(self, model: str) -> str:
        root = self.provider.base_url.removesuffix("/openai/v1")
        if self.api_version == "v1":
            return f"{root}/openai/v1/chat/completions"
        deployment, version = quote(model, safe=""), quote(self.api_version, safe="")
        return f"{root}/openai/deployments/{deployment}/chat/completions?api-version={version}"

    def needs_completion_cap(self, model: str) -> bool:
        return self.api_version == "v1" or super().needs_completion_cap(model)

    def headers(self, api_key: str | None) -> dict[str, str]:
        return {"api-key": api_key} if api_key and not self.is_access_token(api_key) else super().headers(api_key)

    def batch_api(self) -> None:
        return None


DIALECT = Azure
