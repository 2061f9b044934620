"""Reading groups: the members that were chosen, and whether the group may be evaluated now."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from registry.capture.repeated_keys import RepeatedKey
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated, quoted
from registry.plans import grains, spelling
from registry.plans.plan import Grouping, Plan, Rollup
from registry.queue.chunks import GrainRow, target_pieces
from registry.queue.outcomes import Claim, Defer
from registry.state.pipelines import Pipeline
from registry.transforms.chat.inputs import TEXT_TYPES, context_column
from registry.transforms.chat.members import SHORTEST_CUT

sql = Statements(__file__)


class Members(Struct, frozen=True):
    position: int
    # Of all members, chosen or not.
    count: int
    has_signal: bool
    digest: str | None
    oldest: datetime | None
    newest: datetime | None
    size: int
    has_repeated_key: bool
    # JSON, oldest first: each chosen member's rank and inputs. None if there was no room for it.
    members: str | None


class _Standing(Struct, frozen=True):
    is_foreign: bool | None
    input_hash: str | None
    result_hash: str | None
    letter_state: str | None
    letter_input_hash: str | None
    skipped_digest: str | None
    was_skipped: bool
    dirty: bool
    last_activity_at: datetime | None
    ready_at: datetime | None
    stale_at: datetime | None
    is_capped: bool
    now: datetime


class MemberReader:
    def __init__(self, plan: Plan, group: Grouping, max_members: int, *, with_digest: bool = False) -> None:
        selection = None if isinstance(plan.recipe, Rollup) else plan.recipe.members
        assert selection
        self._is_indexed = group.is_indexed
        self._fetches_by_key = plan.calls_a_model
        self._limit = min(selection.limit or max_members, max_members)
        keys = {f"k{n}": column for n, column in enumerate(grains.key_columns(plan.by_row, "source"))}
        orders = {f"o{n}": order for n, order in enumerate(selection.order_by)}
        order = [f"{name} {'DESC' if by.descending else 'ASC'} NULLS LAST" for name, by in orders.items()]
        inputs = _inputs(plan, selection.characters) if plan.calls_a_model else [("NULL", "NULL")]
        self._statement = sql(
            "members",
            source=plan.rows,
            in_group=grains.has_grain(plan, "source", "c.grain"),
            keys=comma_separated(f"{column} AS {name}" for name, column in keys.items()),
            key_names=comma_separated(keys),
            orders=comma_separated(f"{by.value} AS {name}" for name, by in orders.items()) or "NULL AS o0",
            order=comma_separated([*order, "at DESC NULLS LAST", *(f"{name} DESC" for name in keys)]),
            time=f"s.{quoted(plan.time_column.name)}::timestamptz" if plan.time_column else "NULL::timestamptz",
            eligible=grains.eligible(plan),
            prefer=f"{selection.prefer or 'false'} IS TRUE",
            signal=f"{group.signal or 'false'} IS TRUE",
            row_hash=grains.member_hash(plan) if with_digest else "NULL::bigint",
            is_that_row=" AND ".join(f"{column} = r.{name}" for name, column in keys.items()),
            inputs=comma_separated(f"{fetched} AS i{n}" for n, (fetched, _) in enumerate(inputs)),
            cut_inputs=comma_separated(f"{cut} AS i{n}" for n, (_, cut) in enumerate(inputs)),
            input_names=comma_separated(f"i{n}" for n in range(len(inputs))),
        )

    def read(self, tx: Transaction, keys: Sequence[str], *, total_bytes: int, row_bytes: int) -> list[Members | None]:
        """None for a group that has no members. Raises RepeatedKey."""
        values = {"limit": self._limit, "bytes": total_bytes, "row_bytes": row_bytes}
        with tx.reading_whole_tables(not self._is_indexed):
            found = {row.position: row for row in tx.all(Members, self._statement, grains=as_json(keys), **values)}
        if self._fetches_by_key and any(row.has_repeated_key for row in found.values()):
            raise RepeatedKey
        return [found.get(position + 1) for position in range(len(keys))]


def _inputs(plan: Plan, characters: int) -> list[tuple[str, str]]:
    """For each selected value, the SQL that fetches it and the SQL that cuts it to what could be used."""
    bases = {column.name: column.base for column in plan.reads}
    selected = []
    for n, name in enumerate(bound.column for bound in plan.question.inputs if bound.column):
        place = f"row_number() OVER (PARTITION BY r.position ORDER BY length(s.i{n}) DESC NULLS LAST)"
        cut = f"left(s.i{n}, greatest({SHORTEST_CUT}, {characters} / {place})::integer + 1)"
        if bases[name] in TEXT_TYPES:
            selected.append((spelling.as_text(plan, name), cut))
        else:
            selected.append((spelling.as_json(plan, name), f"s.i{n}"))
    return selected + [(context, f"s.i{len(selected)}") for context in context_column(plan)]


class GroupReader:
    """Gives for each group what `RowReader` gives for a row."""

    def __init__(self, pipeline: Pipeline, group: Grouping, max_members: int, *, has_target: bool = True) -> None:
        plan = pipeline.deployed
        self._pipeline = pipeline
        self._group = group
        self._members = MemberReader(plan, group, max_members, with_digest=pipeline.skips_history)
        pieces = target_pieces(plan, has_target=has_target)
        if not plan.calls_a_model:
            pieces["hashes"] = "NULL AS input_hash, NULL AS result_hash"
        self._statement = sql("standing", **pieces)

    def read(self, tx: Transaction, claims: Sequence[Claim], *, total_bytes: int, row_bytes: int) -> list[Any]:
        keys = [claim.grain for claim in claims]
        standings = tx.all(_Standing, self._statement, id=self._pipeline.id, grains=as_json(keys))
        members = self._members.read(tx, keys, total_bytes=total_bytes, row_bytes=row_bytes)
        return [self._row(*each) for each in zip(claims, standings, members, strict=True)]

    def _row(self, claim: Claim, standing: _Standing, found: Members | None) -> tuple[Any, ...]:
        is_skipped = standing.was_skipped and (
            standing.skipped_digest == (found and found.digest) or (standing.skipped_digest is None and not claim.live)
        )
        row = GrainRow(
            found.size if found else None,
            found is not None and found.members is not None,
            standing.is_foreign,
            standing.input_hash,
            standing.result_hash,
            standing.letter_state,
            standing.letter_input_hash,
            is_skipped,
            self._deferral(claim, standing, found) if found else None,
        )
        return (*row, claim.grain, found and found.count, found and found.members)

    def _deferral(self, claim: Claim, standing: _Standing, found: Members) -> Defer | None:
        """A live mark comes from a condition that held. A walk marks every group, so its groups are judged here."""
        started_at = self._pipeline.started_at or standing.now
        quiet_since = standing.last_activity_at or found.newest or started_at
        open_since = found.oldest or started_at

        def has_passed(since: datetime, seconds: float | None) -> bool:
            return seconds is not None and since + timedelta(seconds=seconds) <= standing.now

        has_result = standing.is_foreign is False or standing.letter_state is not None
        is_ready = (
            claim.live
            or standing.ready_at is not None
            # It was ready once, and as far as capture knows nothing has happened since.
            or (has_result and not standing.dirty)
            or (found.has_signal and not has_result)
            or has_passed(quiet_since, self._group.idle_seconds)
            or (not has_result and has_passed(open_since, self._group.staleness_seconds))
        )
        return None if is_ready and not standing.is_capped else Defer(claim, is_ready, quiet_since, open_since)
