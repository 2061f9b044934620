"""Datasets of the Hugging Face hub, whose versions are commits."""

import os
from pathlib import Path

from registry.connectors.hubs.hub import Hub, HubFile, Login

_SECONDS = 30


class HuggingFace(Hub):
    def connect(self, login: Login) -> None:
        # The client reads these when it is imported. Some of its requests ignore any address but HF_ENDPOINT, and its
        # Xet downloader keeps a cache and needs far more memory than plain HTTP.
        os.environ.update(
            HF_HOME=str(self.home),
            HF_HUB_DISABLE_TELEMETRY="1",
            HF_HUB_DISABLE_PROGRESS_BARS="1",
            HF_HUB_DISABLE_XET="1",
        )
        if login.url:
            os.environ["HF_ENDPOINT"] = login.url
        from huggingface_hub import HfApi

        # With None, the client would send any token that it finds.
        self._api = HfApi(token=login.token or False)

    def version(self, wanted: str | None) -> str:
        return str(self._api.dataset_info(self.dataset, revision=wanted, timeout=_SECONDS).sha)

    def files(self, version: str) -> list[HubFile]:
        info = self._api.dataset_info(self.dataset, revision=version, timeout=_SECONDS, files_metadata=True)
        return [HubFile(file.rfilename, file.size or 0, file.blob_id) for file in info.siblings or ()]

    def download(self, version: str, file: HubFile, path: Path, max_bytes: int) -> None:
        downloaded = self._api.hf_hub_download(
            self.dataset, file.name, repo_type="dataset", revision=version, local_dir=self.home / "files"
        )
        Path(downloaded).rename(path)


HUB = HuggingFace
