"""Follow a dataset on Kaggle or the Hugging Face hub, and pass its rows on only if it has a new version."""

import re
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import msgspec
from pydantic import AfterValidator, Field

from registry.connectors.hubs.hub import HubName, Login
from registry.db.database import Transaction
from registry.errors import RowmillError, Unreachable
from registry.files.formats import SUFFIXES
from registry.kinds.job.context import StepContext
from registry.kinds.job.file_step import FileStep
from registry.kinds.job.replays import Replay
from registry.learning.extra import require_ml
from registry.settings.model import Settings
from registry.settings.secrets import secret_in
from registry.subprocesses.temporary import temporary_folder
from registry.values import Count

if TYPE_CHECKING:
    from registry.connectors.hubs.handler import Found

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"
_CLIENT_BYTES = 2_000_000_000


def _is_a_hub_name(name: str) -> str:
    if not re.fullmatch(f"{_NAME}/{_NAME}", name):
        raise ValueError("should be OWNER/NAME, as at the end of the dataset's address")
    return name


class _HubStep(FileStep):
    dataset: Annotated[str, AfterValidator(_is_a_hub_name)]
    # A file's path in the dataset, or a pattern for the parts of one table. By default, its only table.
    file: Annotated[str, Field(min_length=1, max_length=1000)] | None = None

    figures: ClassVar = ("version",)
    hub: ClassVar[HubName]
    client_module: ClassVar[str]

    def _login(self, settings: Settings) -> Login:
        raise NotImplementedError

    def _wanted_version(self, context: StepContext) -> str | None:
        raise NotImplementedError

    def _require_client(self) -> None:
        require_ml(f"the step {self.hub}", self.client_module)

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        self._require_client()

    def run(self, context: StepContext) -> None:
        self._require_client()
        file = context.fill(self.file) if self.file else None
        options = self.options_in_digest()
        memory = {} if context.is_joined else context.load_memory(self.hub, self.dataset, file, options)
        replay = Replay(context, self.name, memory)
        must_replay = replay.needs_whole_source()
        with temporary_folder() as folder, TemporaryFile(prefix="rowmill-") as spool_file:
            found = self._download(context, file, {} if must_replay else memory, str(folder))
            seen = {"version": found.version, "digest": found.digest}
            context.log(f"version {found.version}: downloaded {', '.join(found.paths) or 'nothing':.500}")
            if found.digest == memory.get("digest"):
                if not must_replay:
                    return replay.done(None, None, seen, version=found.version)
                replay.skip_unchanged_appends()
            paths = {name: Path(path) for name, path in found.paths.items()}
            spool = self.spool(context, paths, file or self.dataset, spool_file)
            with context.working() as space:
                data = context.dataset(space, f"TABLE {space.load(spool).table}")
                return replay.done(space.tx, data, seen, version=found.version)

    def _download(self, context: StepContext, file: str | None, memory: dict[str, Any], folder: str) -> "Found":
        from registry.connectors.hubs import handler
        from registry.subprocesses.child import Program, SubprocessFailed
        from registry.subprocesses.pool import run_once

        limiter = context.limiter
        request = handler.Request(
            hub=self.hub,
            login=self._login(context.settings),
            dataset=self.dataset,
            version=self._wanted_version(context),
            file=file,
            # A dataset's .txt files are usually a licence or notes.
            suffixes=[suffix for suffix in SUFFIXES if suffix != ".txt"],
            known_version=memory.get("version"),
            known_digest=memory.get("digest"),
            folder=folder,
            max_bytes=limiter.bytes_left,
        )
        program = Program(f"{handler.__name__}:build", b"", _CLIENT_BYTES)
        try:
            finished = run_once(program, msgspec.json.encode(request), limiter.seconds_left, limiter.interruptible)
        except SubprocessFailed as error:
            raise RowmillError(f"the download failed: {error}") from None
        reply: handler.Reply = msgspec.json.decode(finished.result, type=handler.Reply)
        if isinstance(reply, handler.Failed):
            raise (Unreachable if reply.is_transient else RowmillError)(reply.message)
        limiter.spend(size=reply.size if isinstance(reply, handler.Found) else limiter.bytes_left + 1)
        assert isinstance(reply, handler.Found), "spending more than is left stops the run"
        return reply


class Kaggle(_HubStep):
    version: Count | None = None

    hub: ClassVar = "kaggle"
    client_module: ClassVar = "kagglesdk"

    def _login(self, settings: Settings) -> Login:
        access = settings.kaggle
        return Login(access.url, secret_in(access.token_env) or None, access.user, secret_in(access.key_env) or None)

    def _wanted_version(self, context: StepContext) -> str | None:
        return str(self.version) if self.version else None


class HuggingFace(_HubStep):
    # A branch, a tag or a commit.
    revision: Annotated[str, Field(min_length=1, max_length=200)] | None = None

    hub: ClassVar = "huggingface"
    client_module: ClassVar = "huggingface_hub"

    def _login(self, settings: Settings) -> Login:
        return Login(settings.huggingface.url, secret_in(settings.huggingface.token_env) or None)

    def _wanted_version(self, context: StepContext) -> str | None:
        return context.fill(self.revision) if self.revision else None
