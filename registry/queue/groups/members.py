"""Reading groups: their chosen members, and whether each group may be evaluated now."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec import Struct

from registry.capture.repeated_keys import RepeatedKey
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated
from registry.plans import grains
from registry.plans.plan import Grouping, Plan
from registry.queue import rows
from registry.queue.groups import selection
from registry.queue.outcomes import Defer, Deferral, Mark
from registry.queue.rows import GrainRow, target_pieces
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[rows.sql, selection.sql])


class MemberInput(NamedTuple):
    """A value to fetch for each chosen member."""

    # An SQL expression over the source row `s`.
    value: str
    # For a text that may be cut to fit the group's size budget, the length below which it is never cut.
    shortest_cut: int | None = None


class Members(Struct, frozen=True):
    """One group's members."""

    position: int
    # The number of members, chosen or not.
    count: int
    has_signal: bool
    digest: str | None
    oldest: datetime | None
    newest: datetime | None
    size: int
    has_repeated_key: bool
    # JSON, oldest first: each chosen member's rank and inputs. None if there was no room for it.
    members: str | None


class _GroupState(Struct, frozen=True):
    is_foreign: bool | None
    input_hash: str | None
    result_hash: str | None
    dead_letter_state: str | None
    dead_letter_input_hash: str | None
    skipped_digest: str | None
    was_skipped: bool
    dirty: bool
    last_activity_at: datetime | None
    ready_at: datetime | None
    stale_at: datetime | None
    is_capped: bool
    now: datetime


class MemberReader:
    """Reads the chosen members of groups. Without `inputs`, it reads only the figures about each group."""

    def __init__(
        self, plan: Plan, group: Grouping, max_members: int, inputs: Sequence[MemberInput], *, with_digest: bool = False
    ) -> None:
        wanted = plan.recipe.members
        assert wanted
        self._is_indexed = group.is_indexed
        self._fetches_by_key = bool(inputs)
        inputs = inputs or [MemberInput("NULL")]
        keys = selection.key_columns(plan)
        limit = min(wanted.limit or max_members, max_members)
        self._statement = sql(
            "members",
            **selection.pieces(plan, wanted, group="position", is_member=grains.eligible(plan), limit=limit),
            source=plan.rows,
            in_group=grains.has_grain(plan, "source", "c.grain"),
            key_names=comma_separated(keys),
            signal=f"{group.signal or 'false'} IS TRUE",
            row_hash=grains.member_hash(plan) if with_digest else "NULL::bigint",
            is_that_row=" AND ".join(f"{column} = r.{name}" for name, column in keys.items()),
            inputs=comma_separated(f"{fetched.value} AS i{n}" for n, fetched in enumerate(inputs)),
            cut_inputs=comma_separated(
                f"{_cut(f's.i{n}', fetched.shortest_cut, wanted.characters)} AS i{n}"
                for n, fetched in enumerate(inputs)
            ),
            input_names=comma_separated(f"i{n}" for n in range(len(inputs))),
        )

    def read(self, tx: Transaction, keys: Sequence[str], *, total_bytes: int, row_bytes: int) -> list[Members | None]:
        """Return each group's members, or None for a group that has no members. Raises RepeatedKey."""
        with tx.reading_whole_tables(not self._is_indexed):
            groups = tx.all(Members, self._statement, grains=as_json(keys), bytes=total_bytes, row_bytes=row_bytes)
        if self._fetches_by_key and any(members.has_repeated_key for members in groups):
            raise RepeatedKey
        by_position = {members.position: members for members in groups}
        return [by_position.get(position + 1) for position in range(len(keys))]


def _cut(text: str, shortest: int | None, characters: int) -> str:
    """Return SQL that cuts a text to one character more than its largest possible share of the group's size budget."""
    if shortest is None:
        return text
    place = f"row_number() OVER (PARTITION BY r.position ORDER BY length({text}) DESC NULLS LAST)"
    return f"left({text}, greatest({shortest}, {characters} / {place})::integer + 1)"


class GroupReader:
    """Reads the grains of a pipeline that has groups, as `RowReader` does for other pipelines."""

    def __init__(
        self,
        pipeline: Pipeline,
        group: Grouping,
        max_members: int,
        inputs: Sequence[MemberInput] = (),
        *,
        has_target: bool = True,
    ) -> None:
        plan = pipeline.deployed
        self._pipeline = pipeline
        self._group = group
        self._members = MemberReader(plan, group, max_members, inputs, with_digest=pipeline.skips_history)
        pieces = target_pieces(plan, has_target=has_target)
        if "_input_hash" not in plan.recipe.system_columns:
            pieces["hashes"] = "NULL AS input_hash, NULL AS result_hash"
        self._statement = sql("group_states", **pieces)

    def read(self, tx: Transaction, marks: Sequence[Mark], *, total_bytes: int, row_bytes: int) -> list[Any]:
        """Return a tuple for each group: the fields of `GrainRow`, the grain, the member count and the members."""
        keys = [mark.grain for mark in marks]
        states = tx.all(_GroupState, self._statement, id=self._pipeline.id, grains=as_json(keys))
        members = self._members.read(tx, keys, total_bytes=total_bytes, row_bytes=row_bytes)
        return [self._row(*group) for group in zip(marks, states, members, strict=True)]

    def _row(self, mark: Mark, state: _GroupState, members: Members | None) -> tuple[Any, ...]:
        is_skipped = state.was_skipped and (
            state.skipped_digest == (members and members.digest) or (state.skipped_digest is None and not mark.live)
        )
        row = GrainRow(
            members.size if members else None,
            members is not None and members.members is not None,
            state.is_foreign,
            state.input_hash,
            state.result_hash,
            state.dead_letter_state,
            state.dead_letter_input_hash,
            is_skipped,
            self._deferral(mark, state, members) if members else None,
        )
        return (*row, mark.grain, members and members.count, members and members.members)

    def _deferral(self, mark: Mark, state: _GroupState, members: Members) -> Deferral | None:
        """Return the deferral of a group that may not be evaluated now, or None if it may.

        A live mark comes from a condition that held. A backfill marks every group, so its groups are judged here.
        """
        started_at = self._pipeline.started_at or state.now
        quiet_since = state.last_activity_at or members.newest or started_at
        open_since = members.oldest or started_at

        def has_passed(since: datetime, seconds: float | None) -> bool:
            return seconds is not None and since + timedelta(seconds=seconds) <= state.now

        has_result = state.is_foreign is False or state.dead_letter_state is not None
        is_ready = (
            mark.live
            or state.ready_at is not None
            # The group was ready once, and no activity has been recorded since.
            or (has_result and not state.dirty)
            or (members.has_signal and not has_result)
            or has_passed(quiet_since, self._group.idle_seconds)
            or (not has_result and has_passed(open_since, self._group.staleness_seconds))
        )
        if is_ready and not state.is_capped:
            return None
        return lambda claim: Defer(claim, is_ready, quiet_since, open_since)
