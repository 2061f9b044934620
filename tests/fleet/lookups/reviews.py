"""Reviews of products, which belong to plans. In SQL and in declarations, `@name` is a name of this test's own."""

import json

from registry.operations import control
from registry.operations.verify import verify

LOOKUPS = {"product": {"table": "@products"}, "plan": {"table": "@plans", "on": {"id": "product.plan_id"}}}
PROMPT = "{{body}}/{{product.name}}/{{plan.tier}}"
ECHO = "concat(r.body, '/', p.name, '/', l.tier)"
JOINED = "@reviews r LEFT JOIN @products p ON p.id = r.product_id LEFT JOIN @plans l ON l.id = p.plan_id"


def formula(expression):
    return {"type": "sql", "model": None, "prompt": None, "outputs": [{"column": "echo", "expression": expression}]}


def skipping_history(pipe):
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    return pipe.wait()


class Reviews:
    """Review n is of product n % 4, where 0 stands for none. Product n has plan n % 2 + 1."""

    def __init__(self, site, rows=8, *, indexed=True):
        self.site, self._flow = site, site.flow()
        self.sql(f"""
            CREATE TABLE @plans (id int PRIMARY KEY, tier text);
            CREATE TABLE @products (id bigint PRIMARY KEY, name text, stock int, plan_id int);
            CREATE TABLE @reviews (
                id bigint PRIMARY KEY, body text, product_id int REFERENCES @products ON DELETE SET NULL, chat int,
                version bigserial
            );
            INSERT INTO @plans VALUES (1, 'free'), (2, 'paid');
            INSERT INTO @products SELECT n, 'p' || n, 0, mod(n, 2) + 1 FROM generate_series(1, 3) n;
            INSERT INTO @reviews SELECT n, 'r' || n, nullif(mod(n, 4), 0), mod(n, 3) FROM generate_series(1, {rows}) n;
        """)
        if indexed:
            self.sql("CREATE INDEX ON @reviews (product_id); CREATE INDEX ON @products (plan_id)")

    def fill(self, value):
        return json.loads(self._flow.fill(json.dumps(value)))

    def sql(self, statement):
        return self._flow.sql(statement)

    def pipe(self, transform=None, **fields):
        fields = {"source": "@reviews", "lookups": LOOKUPS, "transform": transform or {"prompt": PROMPT}} | fields
        return self.site.pipe(columns=None, **self.fill(fields))

    def enrichment(self, expression="concat(body, '/', product.name, '/', plan.tier)", **fields):
        return self.pipe(formula(expression), **fields)

    def assert_exact(self, pipe, where="true", echo=ECHO):
        """The target equals PostgreSQL's own query, and `verify` agrees."""
        assert pipe.wait().written == dict(self.sql(f"SELECT r.id, {echo} FROM {JOINED} WHERE {where}"))
        assert verify(pipe.db, "test", pipe.name).examples == []
