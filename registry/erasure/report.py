"""What an erasure has removed, and what it could not."""

from msgspec import Struct


class Removed(Struct, frozen=True):
    # None for answers, which pipelines share.
    pipeline: str | None
    what: str
    count: int


class Remaining(Struct, frozen=True):
    pipeline: str | None
    # What stays, and until when. It quotes neither the row nor its key.
    what: str


class Erased(Struct):
    """The report of `erase`."""

    table: str
    # The pipelines that the row had reached, upstream first.
    pipelines: list[str]
    removed: list[Removed] = []
    # What may still hold the row's data in this database. If it is empty, nothing does.
    remaining: list[Remaining] = []
    # What is out of Rowmill's reach, and what the erasure means for other rows.
    notes: list[str] = []

    def count(self, pipeline: str | None, what: str, count: int) -> None:
        if count:
            self.removed.append(Removed(pipeline, what, count))

    def remains(self, pipeline: str | None, what: str) -> None:
        self.remaining.append(Remaining(pipeline, what))
