"""Sessions change a source and its looked-up tables, and commit late. At rest each target equals PostgreSQL's query."""

import random
from contextlib import ExitStack

import psycopg
import pytest

from tests.fleet.lookups.reviews import JOINED, LOOKUPS, Reviews
from tests.harness import until

REVIEWS, PRODUCTS, PLANS = 40, 10, 4
FILTER = "plan.tier IS DISTINCT FROM 't0'"
WHERE = "l.tier IS DISTINCT FROM 't0'"


def a_write(pick):
    review, product, plan = pick.randrange(REVIEWS), pick.randrange(PRODUCTS), pick.randrange(PLANS)
    name, tier = pick.choice(["NULL", f"'n{pick.randrange(50)}'"]), f"'t{pick.randrange(5)}'"
    if pick.random() < 0.01:
        return f"TRUNCATE {pick.choice(['@plans', '@products'])}"
    return pick.choice(
        [
            f"INSERT INTO @reviews VALUES ({review}, {name}, {product}, {review % 5}) ON CONFLICT DO NOTHING",
            f"UPDATE @reviews SET product_id = nullif({product}, 0), version = DEFAULT WHERE id = {review}",
            f"DELETE FROM @reviews WHERE id = {review} AND {pick.random() < 0.5}",
            *[f"INSERT INTO @products VALUES ({product}, {name}, 0, {plan}) ON CONFLICT DO NOTHING"] * 2,
            f"UPDATE @products SET name = {name} WHERE id BETWEEN {product} AND {product + 1}",
            f"UPDATE @products SET stock = stock + 1 WHERE id = {product}",
            f"UPDATE @products SET plan_id = nullif({plan}, 0) WHERE id = {product}",
            f"UPDATE @products SET id = {pick.randrange(PRODUCTS)} WHERE id = {product}",
            f"DELETE FROM @products WHERE id = {product}",
            f"INSERT INTO @plans VALUES ({plan}, {tier}) ON CONFLICT (id) DO UPDATE SET tier = excluded.tier",
            f"DELETE FROM @plans WHERE id = {plan} AND {pick.random() < 0.3}",
        ]
    )


@pytest.mark.system
@pytest.mark.parametrize("seed", range(3))
def test_targets_equal_postgresqls_own_query(fleet, seed):
    pick = random.Random(seed)
    reviews = Reviews(fleet, REVIEWS // 2, indexed=seed != 1)
    reviews.sql("ALTER TABLE @reviews DROP CONSTRAINT @reviews_product_id_fkey")
    if seed == 2:
        # A partitioned table has row triggers.
        reviews.sql("""
            ALTER TABLE @products RENAME TO @few;
            CREATE TABLE @products (LIKE @few INCLUDING ALL) PARTITION BY RANGE (id);
            ALTER TABLE @products ATTACH PARTITION @few FOR VALUES FROM (0) TO (5);
            CREATE TABLE @others PARTITION OF @products DEFAULT
        """)
    fields = {
        "lookups": LOOKUPS | {"product": {"table": "@products", "on": {"id": "product_id"}}},
        "filter": FILTER,
        "advanced": {"rows_per_scan": 7},
    }
    by_chat = {"kind": "group", "group_by": "chat", "ready_when": {"idle": "0.05s"}}
    members = {"prompt": "{{members}}", "inputs": {"name": {"column": "product.name"}}}
    by_row = reviews.pipe(**fields), reviews.enrichment(**fields), reviews.pipe(capture={"cursor": "version"}, **fields)
    groups = reviews.pipe(members, trigger=by_chat, **fields)
    counts = reviews.enrichment("count(product.name)", trigger=by_chat, **fields)
    for pipe in *by_row, groups, counts:
        pipe.behave({"share": 0.03, "status": 500}, latency_ms=15, sigma=1)
        pipe.apply()

    # A truncate or a later write would mend a missed change, so the targets are compared after each short round.
    for _ in range(3):
        with ExitStack() as opened:
            sessions = [opened.enter_context(fleet.connect(options="-c lock_timeout=30")) for _ in range(3)]
            for step in range(150):
                session, draw = pick.choice(sessions), pick.random()
                try:
                    if draw < 0.6:
                        session.execute(reviews.fill(a_write(pick)))
                    elif draw < 0.93:
                        session.commit()
                    else:
                        session.rollback()
                except (psycopg.errors.LockNotAvailable, psycopg.errors.UniqueViolation):
                    session.rollback()
                if step % 10 == 0:
                    session.execute("SELECT pg_sleep(0.03)")

        for pipe in by_row:
            reviews.assert_exact(pipe, WHERE)
        for pipe, held, aggregate in [
            (groups, "echo::jsonb", "jsonb_agg(jsonb_build_object('name', p.name) ORDER BY r.id)"),
            (counts, "echo", "count(p.name)"),
        ]:
            until(pipe.wait().is_at_rest)
            assert dict(pipe.sql(f"SELECT chat, {held} FROM {{target}}")) == dict(
                reviews.sql(f"SELECT chat, {aggregate} FROM {JOINED} WHERE {WHERE} GROUP BY chat")
            )
    assert len(by_row[0].written) > 5
