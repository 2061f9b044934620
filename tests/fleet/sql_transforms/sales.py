"""A rollup under test, over a table of sales."""

from registry.operations.verify import verify
from registry.state import pipelines
from tests.harness import Pipe

COLUMNS = "id bigint PRIMARY KEY, shop text, kind text, amount numeric(10, 2), customer int, at timestamptz"
DAY = {"column": "at", "period": "day", "as": "day"}
COUNT = {"name": "n", "function": "count"}
SUM = {"name": "total", "function": "sum", "column": "amount"}
MAX = {"name": "most", "function": "max", "column": "amount"}


class Sales(Pipe):
    def __init__(self, site, rows=0, *, columns=COLUMNS, **members):
        super().__init__(site, site.pipe(columns=None).name, columns=columns)
        del self.declaration["transform"]
        self.edit(**{"kind": "aggregate", "group_by": [DAY, "shop"], "measures": [COUNT, SUM]} | members)
        if rows:
            self.insert(rows)

    def edit(self, **members):
        self.declaration = {name: value for name, value in (self.declaration | members).items() if value is not None}
        return self

    def as_statement(self, columns, select):
        statement = self.fill(f"INSERT INTO {{target}} ({columns}) {select}")
        return self.edit(source=None, group_by=None, measures=None, sql=statement)

    @property
    def uses_deltas(self):
        with self.db.transaction() as tx:
            return pipelines.named(tx, self.name).deployed.recipe.from_state is not None

    def insert(self, rows):
        self.sql(
            "INSERT INTO {source} SELECT id, nullif('shop ' || mod(id, 4), 'shop 0'), (ARRAY['sale',"
            " 'sale', 'refund'])[mod(id, 3) + 1],"
            " nullif(mod(id * 37, 101), 5) / 4.0, mod(id, 7), timestamptz '2024-03-28 00:30Z' + mod(id *"
            " 5, 140) * interval '1 hour'"
            " FROM (SELECT coalesce(max(id), 0) AS last"
            f" FROM {{source}}) s, generate_series(last + 1, last + {rows}) id"
        )

    def assert_equals(self, columns, query):
        """The target's columns against PostgreSQL's own full query, and `verify` agrees."""
        held = f"SELECT {columns} FROM {{target}}"
        assert self.sql(f"({held} EXCEPT ALL {query}) UNION ALL ({query} EXCEPT ALL {held})") == []
        assert verify(self.db, "test", self.name).examples == []
        return self
