"""Sessions write, roll back and commit late while workers run. At rest each target equals a recomputation."""

import random
from contextlib import ExitStack, suppress

import psycopg
import pytest

from registry.errors import RowmillError
from registry.operations import backfills, control
from tests.harness import until

KEYS = 40
COLUMNS = "id bigint PRIMARY KEY, body text, note text, chat int, created_at timestamptz DEFAULT clock_timestamp()"
FILTER = "note IS DISTINCT FROM 'hidden'"


def a_write(pick):
    key, other, chat = pick.randrange(KEYS), pick.randrange(KEYS), pick.choice(["NULL", *range(6)])
    text = pick.choice(["NULL", f"'text {pick.randrange(200)}'", f"'text {pick.randrange(200)}'"])
    return pick.choice(
        [
            *[f"INSERT INTO {{source}} VALUES ({key}, {text}, NULL, {chat}) ON CONFLICT DO NOTHING"] * 4,
            f"UPDATE {{source}} SET body = {text} WHERE id = {key}",
            f"UPDATE {{source}} SET body = body || '!' WHERE id BETWEEN {key} AND {key + 3}",
            f"UPDATE {{source}} SET note = '{pick.choice(['hidden', 'shown'])}' WHERE id = {key}",
            f"UPDATE {{source}} SET chat = {chat} WHERE id = {key}",
            f"UPDATE {{source}} SET id = {other} WHERE id = {key}",
            f"DELETE FROM {{source}} WHERE id = {key}",
            f"DELETE FROM {{source}} WHERE chat = {chat} AND {pick.random() < 0.3}",
        ]
    )


def an_operation(pick, pipe):
    with suppress(RowmillError):  # Such as a second backfill, or nothing to pause.
        match pick.randrange(5):
            case 0:
                control.disable(pipe.db, "test", pipe.name)
                control.enable(pipe.db, "test", pipe.name)
            case 1:
                pipe.backfill(force=pick.random() < 0.5)
            case 2:
                backfills.pause(pipe.db, "test", pipe.name)
            case 3:
                backfills.resume(pipe.db, "test", pipe.name)
            case 4 if (run := pipe.status.backfill) and run.kind == "requested":
                backfills.cancel(pipe.db, "test", pipe.name)


@pytest.mark.system
@pytest.mark.parametrize("seed", range(4))
def test_targets_equal_a_recomputation(fleet, seed):
    pick = random.Random(seed)
    rows = fleet.pipe(
        KEYS // 2, columns=COLUMNS, filter=FILTER, advanced={"rows_per_scan": 7, "rows_per_call": seed + 1}
    )
    groups = fleet.pipe(
        columns=None,
        source=rows.source,
        filter=FILTER,
        trigger={"kind": "group", "group_by": "chat", "ready_when": {"idle": "0.05s"}},
        transform={"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}},
        advanced={"rows_per_scan": 7},
    )
    if seed % 2:
        rows.sql("CREATE INDEX ON {source} (chat)")
    for pipe in rows, groups:
        pipe.behave(
            {"share": 0.03, "status": 500}, {"share": 0.03, "repair": False, "fault": "garbled"}, latency_ms=15, sigma=1
        )
        pipe.apply()

    with ExitStack() as opened:
        sessions = [opened.enter_context(fleet.connect(options="-c lock_timeout=5")) for _ in range(4)]
        for step in range(900):
            session, draw = pick.choice(sessions), pick.random()
            try:
                if draw < 0.65:
                    session.execute(rows.fill(a_write(pick)))
                elif draw < 0.92:
                    session.commit()
                elif draw < 0.985:
                    session.rollback()
                else:
                    an_operation(pick, pick.choice([rows, groups]))
            except (psycopg.errors.LockNotAvailable, psycopg.errors.UniqueViolation):
                session.rollback()
            if step % 30 == 0:
                session.execute("SELECT pg_sleep(0.03)")

    for pipe in rows, groups:
        with suppress(RowmillError):
            backfills.resume(pipe.db, "test", pipe.name)
        until(pipe.is_at_rest)
        assert pipe.wait().letters == []
    rows.assert_exact(FILTER)
    members = "jsonb_agg(jsonb_build_object('body', body) ORDER BY created_at, id)"
    assert dict(groups.sql("SELECT chat, echo::jsonb FROM {target}")) == dict(
        rows.sql(f"SELECT chat, {members} FROM {{source}} WHERE {FILTER} AND chat IS NOT NULL GROUP BY chat")
    )
    assert len(rows.written) > 5
