"""Datasets of Kaggle, whose versions are numbers."""

import os
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from kagglesdk import KaggleClient, KaggleEnv
from kagglesdk.datasets.types import dataset_api_service as messages

from registry.connectors.hubs.hub import Hub, HubFile, Login, copy
from registry.errors import RowmillError

_PAGE_FILES = 200
MAX_FILES = 20_000


class Kaggle(Hub):
    def connect(self, login: Login) -> None:
        # The client prefers a token from its variables or the home folder to the key that it is given.
        for name in [name for name in os.environ if name.startswith("KAGGLE_")]:
            del os.environ[name]
        os.environ["HOME"] = str(self.home)
        client = KaggleClient(
            KaggleEnv.PROD, username=login.user, password=login.key, api_token=login.token, user_agent="rowmill"
        )
        if login.url:
            # The client has no option for its address.
            if "_endpoint" not in vars(client.http_client()):
                raise RowmillError("this release of kagglesdk cannot use the setting kaggle.url")
            client.http_client()._endpoint = login.url.rstrip("/")
        self._api = client.datasets.dataset_api_client

    def _about_dataset(self, request: Any) -> Any:
        request.owner_slug, request.dataset_slug = self.dataset.split("/")
        return request

    def version(self, wanted: str | None) -> str:
        if wanted:
            return wanted
        return str(self._api.get_dataset(self._about_dataset(messages.ApiGetDatasetRequest())).current_version_number)

    def files(self, version: str) -> list[HubFile]:
        request = self._about_dataset(messages.ApiListDatasetFilesRequest())
        request.dataset_version_number, request.page_size = int(version), _PAGE_FILES
        files: list[HubFile] = []
        while len(files) <= MAX_FILES:
            page = self._api.list_dataset_files(request)
            if page.error_message:
                raise RowmillError(f"Kaggle cannot list the files of {self.dataset}: {page.error_message}")
            files += [HubFile(file.name, file.total_bytes) for file in page.dataset_files]
            if not page.next_page_token:
                return files
            request.page_token = page.next_page_token
        raise RowmillError(f"{self.dataset} has more than {MAX_FILES:,} files, which is the most that a step lists")

    def download(self, version: str, file: HubFile, path: Path, max_bytes: int) -> None:
        request = self._about_dataset(messages.ApiDownloadDatasetRequest())
        request.dataset_version_number, request.file_name = int(version), file.name
        with self._api.download_dataset(request) as response:
            response.raw.decode_content = True
            copy(response.raw, path, max_bytes)
        # Kaggle may send a file as an archive that holds only that file.
        name = PurePosixPath(file.name).name
        if unquote(urlsplit(response.url).path).endswith(f"{name}.zip"):
            packed = path.rename(path.with_suffix(".zip"))
            with zipfile.ZipFile(packed) as archive, archive.open(name) as member:
                copy(member, path, max_bytes)
            packed.unlink()


HUB = Kaggle
