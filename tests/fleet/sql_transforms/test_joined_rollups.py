"""A rollup over many-to-one joins equals PostgreSQL's own query, whichever of its tables changes."""

import pytest

from registry.errors import RowmillError
from registry.operations import applying, control
from registry.operations.preview import preview
from tests.fleet.lookups.reviews import JOINED, LOOKUPS, Reviews
from tests.fleet.sql_transforms.sales import COUNT

STOCK = {"name": "total", "function": "sum", "column": "product.stock"}
NEWEST = {"name": "most", "function": "max", "column": "id"}
WRITES = (
    "UPDATE @products SET stock = id * 10, name = name || '!'",
    "UPDATE @plans SET tier = 'trial' WHERE id = 1; UPDATE @reviews SET product_id = 2 WHERE id IN (1, 4)",
    # A review, its product and that product's plan all change before one refresh.
    "UPDATE @reviews SET product_id = 3 WHERE id = 2; UPDATE @products SET plan_id = 7, stock = 5 WHERE id = 3;"
    " INSERT INTO @plans VALUES (7, 'paid'); UPDATE @plans SET tier = 'gold' WHERE id = 7",
    "DELETE FROM @products WHERE id = 1; UPDATE @plans SET id = id + 5 WHERE id = 7;"
    " UPDATE @plans SET id = 7 WHERE id = 1",
    "TRUNCATE @plans; INSERT INTO @plans VALUES (1, 'paid')",
)


@pytest.fixture
def reviews(fleet):
    return Reviews(fleet, 24)


@pytest.fixture
def rollup(sales, reviews):
    def declare(select=None, **fields):
        if select:
            return sales(columns=None).as_statement("a, b", reviews.fill(select)).edit(**fields)
        return sales(columns=None, **reviews.fill({"source": "@reviews", "lookups": LOOKUPS} | fields))

    return declare


@pytest.mark.parametrize("extra", [[], [NEWEST]], ids=["deltas", "recomputed"])
def test_changes_at_every_level_reach_the_target(reviews, rollup, extra):
    by_tier = rollup(group_by=["plan.tier"], measures=[COUNT, STOCK, *extra]).run()
    assert by_tier.uses_deltas == (not extra)
    query = reviews.fill(f"SELECT l.tier, count(*), sum(p.stock) FROM {JOINED} GROUP BY 1")
    for statement in WRITES:
        reviews.sql(statement)
        by_tier.wait().assert_equals("tier, n, total", query)
    assert by_tier.status.schedule.last_error is None


@pytest.mark.system
@pytest.mark.parametrize(
    "select",
    [
        f"l.tier, sum(r.id * p.stock) FROM {JOINED} GROUP BY l.tier HAVING count(*) > 6",
        "tier, count(*) FROM @reviews r JOIN @products p ON product_id = p.id"
        " JOIN @plans ON (@plans.id = plan_id) GROUP BY tier",
        "tier, count(*) FROM @reviews r, @plans l, @products p WHERE p.id = r.product_id"
        " AND l.id = p.plan_id AND (chat = 1 OR chat = 2) GROUP BY 1",
        "name, max(body) FROM @reviews r JOIN @products p ON p.id = r.product_id AND p.stock < 25 GROUP BY p.id",
        "tier, count(p.id) FROM @reviews r LEFT JOIN @products p ON p.id = r.product_id"
        " AND (p.stock < 15 OR r.chat = 0) LEFT JOIN @plans l ON l.id = p.plan_id GROUP BY tier",
        "count(*), sum(stock) FROM @reviews r LEFT OUTER JOIN @products p ON p.id = r.product_id AND r.chat > 0"
        " JOIN @plans l ON l.id = p.plan_id",
        "id, min(tier) FROM @reviews LEFT JOIN @products USING (id) LEFT JOIN @plans USING (id) GROUP BY id",
        "other.product_id, count(*) FROM @reviews r JOIN @reviews other ON other.id = r.chat GROUP BY 1",
        "chat, count(*) FROM @reviews r LEFT JOIN @products p ON p.id = r.product_id WHERE p.id IS NULL GROUP BY 1",
    ],
)
def test_joins_as_people_write_them(reviews, rollup, select):
    joined = rollup(f"SELECT {select}").run()
    for statement in "SELECT", *WRITES:
        reviews.sql(statement)
        joined.wait().assert_equals("a, b", reviews.fill(f"(SELECT {select})"))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            "@products p\nJOIN @reviews r ON r.product_id = p.id",
            r"line 2: the join to \S+_reviews could fan out.*\(id\)",
        ),
        ("@reviews r, @plans", r"the join to \S+_plans could fan out"),
        ("@reviews r JOIN @products p ON p.id = r.product_id OR p.id = r.chat", "could fan out"),
        ("@reviews r JOIN @products p ON p.id >= r.product_id", "could fan out"),
        ("@reviews r JOIN @products p ON p.idd = r.product_id", "has no column 'idd'; did you mean 'id'"),
        ("@reviews r JOIN @productz p ON p.id = r.product_id", "there is no table"),
        ("@reviews r JOIN @products p ON p.id = r.body", "give both the same type"),
        ("@reviews r JOIN @products USING (name)", "USING names 'name'"),
        ("@reviews r JOIN @products r ON true", "names two tables r"),
    ],
)
def test_a_bad_join_gets_one_message(rollup, tables, message):
    with pytest.raises(RowmillError, match=message) as refusal:
        rollup(f"SELECT count(*), 1 FROM {tables}").apply()
    assert "\n" not in str(refusal.value)


def test_history_cannot_be_kept_over_a_lookup(rollup):
    with pytest.raises(RowmillError, match="on_source_delete: keep cannot be combined with the join to product"):
        rollup(group_by=["product.name"], measures=[COUNT], on_source_delete="keep").apply()


@pytest.mark.system
def test_a_nan_follows_its_row_to_another_group(reviews, rollup):
    reviews.sql("ALTER TABLE @reviews ADD price numeric DEFAULT 1; UPDATE @reviews SET price = 'NaN' WHERE id = 1")
    select = f"SELECT l.tier, sum(price) FROM {JOINED} GROUP BY 1"
    by_tier = rollup(select).run()
    reviews.sql("UPDATE @products SET plan_id = 1 WHERE id = 1; UPDATE @products SET plan_id = 2 WHERE id = 2")
    by_tier.wait().assert_equals("a, b", reviews.fill(select))
    assert by_tier.uses_deltas


@pytest.mark.system
def test_a_rollup_joins_other_rollups_that_the_same_apply_creates(fleet, reviews, rollup):
    total = rollup(lookups=None, group_by=[], measures=[COUNT])
    by_chat = rollup(lookups=None, group_by=["chat"], measures=[COUNT], having="n > 7")
    select = (
        f"SELECT r.chat, sum(c.n * 100 / t.n) FROM @reviews r JOIN {by_chat.target} c USING (chat)"
        f" CROSS JOIN {total.target} t GROUP BY 1"
    )
    shares = rollup(select)
    applying.apply(fleet.db, "test", [shares.draft, total.draft, by_chat.draft], enable=True)
    for statement in "SELECT", "DELETE FROM @reviews WHERE id = 1", "UPDATE @reviews SET chat = 1 WHERE id < 9":
        reviews.sql(statement)
        shares.wait().assert_equals("a, b", reviews.fill(select))


@pytest.mark.system
def test_advice_preview_and_verify_know_the_looked_up_tables(fleet, reviews, rollup):
    by_name = rollup(group_by=["product.name"], measures=[NEWEST], lookups={"product": LOOKUPS["product"]})
    (advice,) = by_name.apply().notes
    assert advice.endswith(reviews.fill('"@products" ("name")'))
    reviews.sql(advice.rpartition("run ")[2].replace("CONCURRENTLY", ""))
    assert [row["name"] for row in preview(fleet.db, by_name.name).rows] == ["p3", "p2", "p1", None]

    control.disable(fleet.db, "test", by_name.wait().name)
    reviews.sql("UPDATE @products SET name = 'p2' WHERE id = 1; DELETE FROM @products WHERE id = 3")
    assert fleet.json("verify", by_name.name)["differences"] == 0, "changes that wait in the log are no differences"
    control.enable(fleet.db, "test", by_name.name)
    by_name.wait().assert_equals("name, most", reviews.fill(f"SELECT p.name, max(r.id) FROM {JOINED} GROUP BY 1"))


@pytest.mark.system
def test_a_change_that_moves_much_of_the_source_rebuilds_and_one_that_moves_little_does_not(fleet, sales):
    reviews = Reviews(fleet, 50_000)
    reviews.sql("INSERT INTO @plans VALUES (3, 'unused'); ANALYZE @reviews, @products, @plans")
    fields = reviews.fill({"source": "@reviews", "lookups": LOOKUPS})
    by_tier = sales(columns=None, group_by=["plan.tier"], measures=[COUNT], **fields).run().wait()

    def rebuilds_after(statement):
        reviews.sql(statement)
        by_tier.wait().assert_equals("tier, n", reviews.fill(f"SELECT l.tier, count(*) FROM {JOINED} GROUP BY 1"))
        return sum("rollup rebuilt" in line and by_tier.name in line for line in fleet.log.read_text().splitlines())

    before = rebuilds_after("UPDATE @reviews SET product_id = 1 WHERE id = 2")
    assert (
        rebuilds_after("UPDATE @plans SET tier = tier || '!' WHERE id = 3; DELETE FROM @plans WHERE id = 3") == before
    )
    assert rebuilds_after("UPDATE @plans SET tier = tier || '!'") == before + 1
