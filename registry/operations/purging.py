"""Deleting the stored answers that a pipeline has paid for. Its target keeps its values."""

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.errors import RowmillError, counted
from registry.spend import vectors
from registry.state import audit, pipelines


class Purged(Struct, frozen=True):
    purged: int
    dry_run: bool


def purge_answers(db: Database, actor: str, name: str, *, dry_run: bool = False) -> Purged:
    """Delete the stored answers that a pipeline has paid for. This also works after the pipeline is deleted."""

    def work(tx: Transaction) -> int:
        pipeline = pipelines.find(tx, name)
        unwritten = "SELECT count(*) FROM rowmill.pending WHERE pipeline_id = %(id)s AND answered"
        if pipeline and not dry_run and (rows := tx.value(unwritten, id=pipeline.id)):
            raise RowmillError(
                f"{name} has yet to write {counted(rows, 'paid answer')}; run `rowmill wait {name}` first"
            )
        chosen = "FROM rowmill.answers WHERE pipeline = %(name)s"
        count: int = (
            tx.value(f"SELECT count(*) {chosen}", name=name) if dry_run else tx.run(f"DELETE {chosen}", name=name)
        )
        count += vectors.count(tx, name) if dry_run else vectors.purge(tx, name)
        if not count:
            pipelines.named(tx, name)
        elif not dry_run:
            audit.record(tx, actor, name, "purge answers", answers=count)
        return count

    return Purged(db.retry_on_lock(work, bulk=True), dry_run)
