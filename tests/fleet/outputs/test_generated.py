"""Sessions write, roll back and commit late while workers run. Child rows and written-back columns stay right."""

import random
from contextlib import ExitStack, suppress

import psycopg
import pytest

from registry.errors import RowmillError
from registry.operations import backfills
from registry.operations.verify import verify
from tests.fleet.capture.test_interleavings import COLUMNS, FILTER, KEYS, a_write, an_operation
from tests.fleet.outputs.lists import assert_children_exact, with_list
from tests.harness import until

# Records each value that is written back beside another body than the one that it was computed from.
WITNESS = """
CREATE TABLE {source}_wrong (body text, became text);
CREATE FUNCTION {source}_witness() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO {source}_wrong SELECT NEW.body, became
    FROM (VALUES (OLD.echo, NEW.echo), (OLD.loud, lower(NEW.loud))) AS copies (was, became)
    WHERE lower(was) IS DISTINCT FROM became AND became <> coalesce(NEW.body, '');
    RETURN NULL;
END $$;
CREATE TRIGGER witness AFTER UPDATE ON {source} FOR EACH ROW EXECUTE FUNCTION {source}_witness()
"""


def a_change(pick, child):
    key = pick.randrange(KEYS)
    others = [
        f"UPDATE {{source}} SET echo = NULL, loud = NULL WHERE id = {key}",
        f"SELECT FROM {{source}} WHERE id = {key} FOR SHARE",
        f"DELETE FROM {child} WHERE id = {key} AND position = 1",
        f"DELETE FROM {{target}} WHERE id = {key} AND {pick.random() < 0.3}",
    ]
    return pick.choice(others) if pick.random() < 0.2 else a_write(pick)


@pytest.mark.system
@pytest.mark.parametrize("seed", range(3))
def test_copies_equal_their_targets(fleet, seed):
    pick = random.Random(seed)
    shared = {"filter": FILTER, "advanced": {"rows_per_scan": 7}}
    model = with_list(fleet.pipe(KEYS // 2, columns=f"{COLUMNS}, echo text, loud text", write_back=["echo"], **shared))
    outputs = [{"column": "loud", "expression": "upper(body)"}]
    formulas = {"type": "sql", "model": None, "prompt": None, "outputs": outputs}
    sql = fleet.pipe(columns=None, source=model.source, transform=formulas, write_back=["loud"], **shared)
    model.sql(WITNESS)
    model.behave({"share": 0.03, "status": 500}, latency_ms=15, sigma=1)
    for pipe in model, sql:
        pipe.run()

    with ExitStack() as opened:
        sessions = [opened.enter_context(fleet.connect(options="-c lock_timeout=5")) for _ in range(4)]
        for step in range(700):
            session, draw = pick.choice(sessions), pick.random()
            try:
                if draw < 0.65:
                    session.execute(model.fill(a_change(pick, model.child)))
                elif draw < 0.92:
                    session.commit()
                elif draw < 0.99:
                    session.rollback()
                else:
                    an_operation(pick, model)
            except (psycopg.errors.LockNotAvailable, psycopg.errors.UniqueViolation):
                session.rollback()
            if step % 20 == 0:
                session.execute("SELECT pg_sleep(0.05)")

    with suppress(RowmillError):
        backfills.resume(model.db, "test", model.name)
    until(lambda: model.wait().is_at_rest() and sql.wait().is_at_rest(), 60)
    model.assert_exact(FILTER)
    assert_children_exact(model)
    assert model.sql(f"SELECT id, echo, loud FROM {{source}} WHERE {FILTER} ORDER BY 1") == model.sql(
        f"SELECT id, coalesce(body, ''), upper(body) FROM {{source}} WHERE {FILTER} ORDER BY 1"
    )
    assert model.sql("TABLE {source}_wrong") == []
    assert [verify(pipe.db, "test", pipe.name).differences for pipe in (model, sql)] == [0, 0]
    assert len(model.written) > 5
