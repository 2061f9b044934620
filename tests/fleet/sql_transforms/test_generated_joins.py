"""Generated rollups with joins and HAVING equal PostgreSQL's own query, while writers change all of their tables."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from tests.fleet.sql_transforms.sales import Sales

# Orders refer to a customer and to a product, whose key has two columns. A customer has a region, and another customer
# who referred it. There are no foreign keys, so any row may be missing.
SCHEMA = """
CREATE TABLE @regions (id int PRIMARY KEY DEFERRABLE, name text, rate numeric(6, 2));
CREATE TABLE @customers (id int PRIMARY KEY, region int, referrer int, tier text, since timestamptz)
    PARTITION BY HASH (id);
CREATE TABLE @customers_0 PARTITION OF @customers FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE @customers_1 PARTITION OF @customers FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE @products (code text, size int, price numeric, UNIQUE (code, size));
CREATE TABLE @orders (id int PRIMARY KEY, customer bigint, code text, size int, units int);
"""
INDEXES = ["orders (customer)", "orders (code, size)", "customers (region)", "customers (referrer)", "regions (name)"]
# For each table, the values that each column takes. The first column is the one by which a write chooses its rows.
VALUES = {
    "regions": {"id": range(4), "name": ["'north'", "'south'", "NULL"], "rate": [0, 0.5, 2, "NULL"]},
    "customers": {
        "id": range(10),
        "region": [*range(5), "NULL"],
        "referrer": [*range(10), "NULL"],
        "tier": ["'a'", "'b'", "NULL"],
        "since": ["'2024-01-01 23:00Z'", "'2024-01-02 01:00Z'", "NULL"],
    },
    "products": {"size": range(3), "code": ["'x'", "'y'", "NULL"], "price": ["1", "1.0", "2.50", "-3", "NULL"]},
    "orders": {
        "id": range(70),
        "customer": [*range(11), "NULL"],
        "code": ["'x'", "'y'", "NULL"],
        "size": range(3),
        "units": [1, 2, 5, "NULL"],
    },
}
# For each alias: the alias that it needs, its table and condition, and a further condition that it may have.
JOINS = {
    "c": ("o", "@customers c ON c.id = o.customer", "c.tier <> 'b'"),
    "p": ("o", "@products p ON p.code = o.code AND o.size = p.size", "p.price > 0"),
    "r": ("c", "@regions r ON r.id = c.region", "(r.rate > 0 OR o.units = 1)"),
    "f": ("c", "@customers f ON f.id = c.referrer", "f.region = c.region"),
    "g": ("f", "@regions g ON g.id = f.region", "g.name = 'north'"),
}
# By the aliases that they need.
KEYS = {
    "o": ["o.size", "o.customer"],
    "c": ["c.tier", "c.id", "c.since::date"],
    "p": ["p.price", "upper(p.code)"],
    "r": ["r.name"],
    "f": ["f.tier"],
    "g": ["g.name", "g.rate"],
}
ADDITIVE = {
    "o": ["count(*)", "sum(o.units)"],
    "c": ["count(c.id)", "count(*) FILTER (WHERE c.tier = 'a')"],
    "p": ["sum(o.units * p.price)"],
    "r": ["avg(r.rate)"],
    "f": ["sum(f.id - c.id)"],
    "g": ["sum(g.rate)"],
}
OTHERS = {"o": ["max(o.units)"], "c": ["count(DISTINCT c.tier)"], "p": ["min(p.price)"], "r": ["max(r.rate)"]}
FILTERS = {"o": ["o.units > 1"], "c": ["c.id IS NULL OR c.tier = 'a'"], "r": ["r.name IS DISTINCT FROM 'south'"]}


def a_select(pick):
    """Returns the number of its columns too."""
    aliases, tables = ["o"], "@orders o"
    for alias, (parent, join, also) in JOINS.items():
        if parent in aliases and (pick.random() < 0.7 or (alias == "p" and len(aliases) == 1)):
            aliases.append(alias)
            tables += f" {pick.choice(['JOIN', 'LEFT JOIN', 'LEFT JOIN'])} {join}"
            tables += f" AND {also}" if pick.random() < 0.2 else ""

    def some(*choices, count):
        usable = [item for each in choices for alias in aliases for item in each.get(alias, ())]
        return pick.sample(usable, min(count, len(usable)))

    measures = [ADDITIVE] if pick.random() < 0.6 else [ADDITIVE, OTHERS]
    keys = some(KEYS, count=pick.randrange(3))
    items = [key for key in keys if pick.random() < 0.8] + some(*measures, count=pick.randint(1, 3))
    clauses = [f"WHERE {condition}" for condition in some(FILTERS, count=pick.random() < 0.3)]
    clauses += [f"GROUP BY {', '.join(keys)}"] if keys else []
    for measure in some(*measures, count=pick.random() < 0.6):
        clauses.append(f"HAVING {measure} {pick.choice(['>', '<=', '<>'])} {pick.randint(1, 4)}")
    return f"SELECT {', '.join(items)} FROM {tables} {' '.join(clauses)}", len(items)


def an_insert(pick, table):
    values = ", ".join(str(pick.choice(choices)) for choices in VALUES[table].values())
    return f"INSERT INTO @{table} ({', '.join(VALUES[table])}) VALUES ({values})"


def a_write(pick):
    table = pick.choice(list(VALUES))
    (key, keys), (column, values) = next(iter(VALUES[table].items())), pick.choice(list(VALUES[table].items()))
    where = f"WHERE {key} = {pick.choice(keys)}"
    writes = {
        an_insert(pick, table): 8,
        f"UPDATE @{table} SET {column} = {pick.choice(values)} {where}": 10,
        f"DELETE FROM @{table} {where}": 2,
        "UPDATE @regions SET id = 3 - id": 0.5,
    }
    return pick.choices(list(writes), list(writes.values()))[0]


@pytest.mark.system
@pytest.mark.parametrize("seed", range(3))
def test_each_target_equals_the_full_query(fleet, seed):
    pick, flow = random.Random(seed), fleet.flow()
    flow.sql(SCHEMA + "".join(f"CREATE INDEX ON @{index};" for index in pick.sample(INDEXES, 3)))
    rollups = []
    for select, width in (a_select(pick) for _ in range(6)):
        columns = ", ".join(f"c{n}" for n in range(width))
        rollups.append(
            (Sales(fleet, columns=None).as_statement(columns, flow.fill(select)), columns, flow.fill(select))
        )

    def write(own, steps, open_seconds=0.0):
        with fleet.connect(options=f"-c lock_timeout=20 -c TimeZone={own.choice(['UTC', 'Asia/Kolkata'])}") as session:
            for _ in range(steps):
                refused = psycopg.errors.LockNotAvailable, psycopg.IntegrityError, psycopg.errors.SerializationFailure
                with suppress(*refused), session.transaction(force_rollback=own.random() < 0.1):
                    for _ in range(own.randint(1, 3)):
                        session.execute(flow.fill(a_write(own)))
                    session.execute("SELECT pg_sleep(%s)", [own.uniform(0, open_seconds)])

    write(pick, 250)
    for rollup, _, _ in rollups:
        rollup.apply()
    # A truncate leads to a rebuild, which would mend a wrong delta. So each round is checked before the next begins.
    for round_, truncated in enumerate([None, None, pick.choice(["regions", "customers_1", "products"]), None]):
        with ThreadPoolExecutor(3) as pool:
            # The last writer commits late: changes that were logged after its own are refreshed before them.
            paces = enumerate([(40, 0.02), (40, 0.02), (4, 0.4)])
            writers = [pool.submit(write, random.Random(f"{seed} {round_} {n}"), *pace) for n, pace in paces]
            if truncated:
                flow.sql(f"TRUNCATE @{truncated}")
            assert [writer.result() for writer in writers] == [None] * 3
        for rollup, columns, select in rollups:
            rollup.wait().assert_equals(columns, f"({select})")
            assert rollup.status.schedule.last_error is None
