"""Ending the batches that are still at providers when Rowmill is uninstalled. No worker will poll them afterwards."""

import time
from contextlib import closing

from registry.errors import RowmillError
from registry.providers.batch_api import RemoteBatch
from registry.queue.batches.batches import Outstanding
from registry.settings.model import Settings
from workers.batches.client import CLOCK_SKEW_SECONDS, BatchApiError, BatchClient

# A provider may take ten minutes to cancel a batch, and writes its file of results only then.
_WAIT_SECONDS = 15
_POLL_SECONDS = 0.5


def end_batches(settings: Settings, batches: list[Outstanding]) -> list[str]:
    """Cancel the batches and delete what providers store of them. Return a note on each one that may leave something.

    Raises RowmillError if a provider cannot be asked.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        notes = {batch: note for batch in batches if (note := _try_to_end(settings, batch))}
        if not notes or time.monotonic() > deadline:
            return list(notes.values())
        batches = list(notes)
        time.sleep(_POLL_SECONDS)


def _try_to_end(settings: Settings, batch: Outstanding) -> str | None:
    """Take a batch as far towards its end as is possible now. Return what is left, if anything."""
    try:
        with closing(BatchClient(settings.provider(batch.provider))) as client:
            remote = _find(client, batch)
            if remote and remote.phase == "running":
                client.cancel(remote.id)
                remote = client.get(remote.id)
            if remote and remote.phase != "ended":
                client.delete_stored(None, batch.upload_id)
                return f"{batch.provider} is still cancelling the batch {remote.id}; delete its results there later"
            client.delete_stored(remote, batch.upload_id)
    except (BatchApiError, RowmillError) as error:
        reason = error.fault.summary if isinstance(error, BatchApiError) else error
        raise RowmillError(
            f"the pipelines are deleted, but a batch of {batch.pipeline} cannot be cancelled at {batch.provider}:"
            f" {reason}. Run uninstall again, or add --leave-batches"
        ) from None
    if remote is None and batch.remote_id is None:
        return f"a batch of {batch.pipeline} was being sent to {batch.provider}; cancel it there if it arrived"
    return None


def _find(client: BatchClient, batch: Outstanding) -> RemoteBatch | None:
    if batch.remote_id:
        return client.get(batch.remote_id)
    recent = client.created_since(batch.sent_at.timestamp() - CLOCK_SKEW_SECONDS)
    return next((remote for remote in recent if client.is_ours(remote, batch.token, batch.calls)), None)
