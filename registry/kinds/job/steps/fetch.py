"""Download a file, and pass its rows on only if it has changed."""

from functools import partial
from hashlib import sha256
from tempfile import TemporaryFile
from typing import IO, Annotated, Any, Self
from urllib.parse import quote, urlsplit

from pydantic import Field, model_validator

from registry.errors import RowmillError
from registry.files.formats import format_of, suffix_of
from registry.files.sheets import NoRows
from registry.kinds.job.context import StepContext
from registry.kinds.job.file_step import FileStep
from registry.kinds.job.replays import Replay
from registry.subprocesses.temporary import temporary_folder


class Fetch(FileStep):
    url: Annotated[str, Field(pattern=r"^https?://", max_length=8000)]

    @model_validator(mode="after")
    def _has_a_format(self) -> Self:
        try:
            # The format of an archive is that of the file inside it.
            if suffix_of(path := urlsplit(self.url).path) != ".zip":
                format_of(path, self.format)
        except RowmillError as error:
            raise ValueError(str(error)) from None
        return self

    def run(self, context: StepContext) -> None:
        url = context.fill(self.url, partial(quote, safe=""))
        memory = {} if context.is_joined else context.load_memory(url, self.options_in_digest())
        replay = Replay(context, self.name, memory)
        must_replay = replay.needs_whole_source()
        with temporary_folder() as folder, TemporaryFile(prefix="rowmill-") as file:
            with (path := folder / "download").open("wb") as download:
                version = _download(context, url, {} if must_replay else memory, download)
            if version["digest"] == memory.get("digest"):
                if not must_replay:
                    return replay.done(None, None, version)
                replay.skip_unchanged_appends()
            name = urlsplit(url).path.rpartition("/")[2]
            try:
                spool = self.spool(context, {name: path}, name, file)
            except NoRows:
                return replay.done(None, None, version, "the file has no rows")
            with context.working() as space:
                return replay.done(space.tx, context.dataset(space, f"TABLE {space.load(spool).table}"), version)


def _download(context: StepContext, url: str, memory: dict[str, Any], file: IO[bytes]) -> dict[str, Any]:
    """Download the file unless its ETag is unchanged, and return its digest and ETag.

    Last-Modified is not used, because it cannot distinguish two versions from the same second.
    """
    from registry.connectors import downloads

    digest = sha256()
    with downloads.get(
        url, {"if-none-match": memory["etag"]} if memory.get("etag") else {}, context.settings.fetch_allow
    ) as response:
        context.log(f"HTTP {response.status_code}")
        if response.status_code == 304 and memory:
            return memory
        for block in response.iter_bytes():
            context.limiter.spend(size=len(block))
            digest.update(block)
            file.write(block)
    etag = response.headers.get("etag", "")
    return {"digest": digest.hexdigest(), "etag": etag if etag.isascii() else None}
