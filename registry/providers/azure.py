"""Azure OpenAI, and gateways that copy it: OpenAI's requests and replies, with another address and key header."""

from urllib.parse import quote

from registry.providers.openai import OpenAI


class Azure(OpenAI):
    def url(self, model: str) -> str:
        deployment, version = quote(model, safe=""), quote(self.provider.api_version, safe="")
        return f"{self.provider.base_url}/openai/deployments/{deployment}/chat/completions?api-version={version}"

    def headers(self, api_key: str | None) -> dict[str, str]:
        return {"api-key": api_key} if api_key and not self.is_access_token(api_key) else super().headers(api_key)

    def batch_api(self) -> None:
        return None


DIALECT = Azure
