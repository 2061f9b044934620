"""A SQL pipeline or a job under test. In its texts `@orders` is a name of its own, so tests can share a fleet."""

import json
import re

from registry.kinds.drafts import draft_from
from registry.operations import applying, running
from tests.harness.pipes import ACTOR
from tests.harness.waits import until


class Flow:
    def __init__(self, site, prefix, name="main", **fields):
        self.site, self.db, self._prefix, self.name = site, site.db, prefix, f"{prefix}_{name}"
        self.declaration = {"name": self.name, "kind": "job" if "steps" in fields else "sql"} | fields

    def beside(self, name, **fields):
        """Another that shares its names. To both, it is `@name`."""
        return Flow(self.site, self._prefix, name, **fields)

    def fill(self, text):
        return re.sub(r"(?:(?<!\w)|(?<=\\n))@(?=\w)", f"{self._prefix}_", text)

    def sql(self, statement, *values):
        return self.site.sql(self.fill(statement), *values)

    def value(self, statement, *values):
        return self.sql(statement, *values)[0][0]

    def rows(self, table):
        return self.sql(f"SELECT * FROM {table} t ORDER BY t")

    def edit(self, **fields):
        self.declaration = {name: value for name, value in (self.declaration | fields).items() if value is not None}
        return self

    @property
    def written(self):
        return json.loads(self.fill(json.dumps(self.declaration)))

    def apply(self, *, actor=ACTOR, enable=True, **options):
        (self.applied,) = applying.apply(self.db, actor, [draft_from(self.written)], enable=enable, **options)
        return self

    def deploy(self, expect="succeeded", **options):
        """Apply a SQL pipeline, and return the first run."""
        return self.ended(self.apply(**options).runs[0].id, expect)

    def start(self, *, full_refresh=False, dry_run=False, **values):
        return running.start(self.db, ACTOR, self.name, values=values, full_refresh=full_refresh, dry_run=dry_run).id

    def run(self, expect="succeeded", **options):
        return self.ended(self.start(**options), expect)

    def show(self, run_id):
        return running.show(self.db, run_id)

    def ended(self, run_id, expect="succeeded"):
        until(lambda: self.show(run_id).finished_at, 90, lambda: (self.show(run_id), self.site.log.read_text()[-3000:]))
        run = self.show(run_id)
        assert run.state == expect, run
        return run

    @property
    def runs(self):
        return running.recent(self.db, self.name)

    def await_statement(self, like):
        """Until a run of it is inside a statement that waits in this way, such as `PgSleep`."""
        statement = "SELECT max(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = %s"
        return until(lambda: self.site.value(statement, like), what=lambda: self.runs)


def states(run):
    return {step.name: step.state for step in run.steps}


def step(run, name):
    return next(each for each in run.steps if each.name == name)
