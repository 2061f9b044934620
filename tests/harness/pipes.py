"""A pipeline under test, with its own tables and its own model name, so that tests can share a fleet.

The simulator answers a field named `echo` with the prompt itself. So with the prompt `{{body}}`, a target is right
exactly when it equals its source.
"""

from registry.declarations.follow import Declaration
from registry.kinds.drafts import Draft
from registry.operations import applying, backfills, dead_letters, estimating, status, waiting
from registry.operations.arguments import RowSelection

ACTOR = "test"
COLUMNS = "id bigint PRIMARY KEY, body text, note text, created_at timestamptz DEFAULT now()"


class Pipe:
    def __init__(self, site, name, *, columns=COLUMNS, provider="sim", model=None, **fields):
        """With `columns=None` the test makes the source itself. `fields` change the declaration, as in `edit`."""
        self.site, self.db, self.name = site, site.db, name
        self.source, self.target, self.model = f"{name}_source", f"{name}_target", model or name
        if columns:
            self.sql(f"CREATE TABLE {{source}} ({columns})")
        else:
            self.source = fields.get("source") or self.source
        self.declaration = {
            "name": name,
            "kind": "enrich",
            "source": self.source,
            "target": self.target,
            "trigger": {"kind": "change"},
            "transform": {"model": f"{provider}/{self.model}", "prompt": "{{body}}", "outputs": [{"column": "echo"}]},
        }
        self.edit(**fields)

    def edit(self, *, transform=None, **fields):
        """Replace fields, and within `transform` those that are given. None removes one."""

        def merged(old, new):
            return {name: value for name, value in (old | new).items() if value is not None}

        fields["transform"] = merged(self.declaration["transform"], transform or {})
        self.declaration = merged(self.declaration, fields)
        return self

    @property
    def draft(self):
        return Draft(Declaration.parse(self.declaration))

    def apply(self, enable=True, **options):
        (applied,) = applying.apply(self.db, ACTOR, [self.draft], enable=enable, **options)
        return applied

    def run(self):
        self.apply()
        return self.wait()

    def wait(self, seconds=100):
        waiting.wait(self.db, self.name, seconds)
        return self

    def backfill(self, days=None, *, max_usd=None, batch=False, **options):
        """Of every row, unless days or `stale` say otherwise."""
        rows = RowSelection(*days or (None, None), all=not (days or options.get("stale")), **options)
        return backfills.start(self.db, ACTOR, self.name, rows, max_usd=max_usd, batch=batch)

    def estimate(self, days=None, **options):
        return estimating.estimate(self.db, self.name, RowSelection(*days or (None, None), **options))

    def is_at_rest(self):
        """Unlike `wait`, this includes groups whose condition has yet to hold."""
        found = self.status
        return found.progress.state == "up_to_date" and not (found.groups and found.groups.pending)

    def fill(self, text):
        return text.replace("{source}", self.source).replace("{target}", self.target)

    def sql(self, statement, *values):
        """`{source}` and `{target}` stand for its tables."""
        return self.site.sql(self.fill(statement), *values)

    def value(self, statement, *values):
        return self.sql(statement, *values)[0][0]

    def insert(self, rows, body="'row ' || id"):
        """Add rows after the last. `body` is SQL over `id`."""
        last = self.value("SELECT coalesce(max(id), 0) FROM {source}")
        self.sql(
            f"INSERT INTO {{source}} (id, body) SELECT id, {body} FROM generate_series({last + 1}, {last + rows}) id"
        )

    def behave(self, *rules, **behaviour):
        self.site.sim.configure(self.model, rules=list(rules), **behaviour)

    def release(self):
        self.site.sim.release(self.model)

    @property
    def stats(self):
        return self.site.sim.stats(self.model)

    @property
    def calls(self):
        return self.stats["requests"]

    @property
    def batches(self):
        return self.site.sim.batches(self.model)

    def bill(self, price_in=2, price_out=10, price_cached=0.2):
        """The dollars that the provider would charge, by its own count."""
        stats = self.stats

        def of(kind):
            taken, cached, written, given = (
                stats[f"{kind}{n}_tokens"] for n in ("input", "cached", "cache_write", "output")
            )
            return ((taken - cached + written / 4) * price_in + cached * price_cached + given * price_out) / 1e6

        return of("") + of("batch_") / 2

    @property
    def recorded(self):
        return self.site.sim.calls(self.model)

    @property
    def status(self):
        return status.status(self.db, self.name)

    @property
    def letters(self):
        return dead_letters.page(self.db, self.name, dead_letters.DeadLetterFilter(), limit=10_000, with_answer=True)

    @property
    def written(self):
        return dict(self.sql("SELECT id, echo FROM {target}"))

    def assert_exact(self, where="true", echo="coalesce(body, '')"):
        assert self.written == dict(self.sql(f"SELECT id, {echo} FROM {{source}} WHERE {where}"))
