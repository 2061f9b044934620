"""SQL pipelines and a job among the faults: each run happens once and whole, and the last one sees every change."""

from collections import Counter

import psycopg

from registry.errors import RowmillError
from registry.operations import control, waiting
from tests.chaos.verdicts import Verdict, listed
from tests.harness import Flow, training, until

_ROWS = "SELECT id, chat, version FROM messages WHERE id % 50 = 0"
_SIBLINGS = f"""
CREATE OR REFRESH TABLE @chats AS SELECT chat, count(*) AS n, sum(version) AS versions FROM ({_ROWS}) m GROUP BY 1;
CREATE OR REFRESH TABLE @whole AS SELECT count(*) AS n, sum(version) AS versions FROM ({_ROWS}) m
"""
_AGREE = "SELECT (SELECT (sum(n), sum(versions))::text FROM @chats) = (SELECT (n, versions)::text FROM @whole)"
_OFTEN = {"kind": "schedule", "cron": "*/3 * * * * *"}
_STEPS = [
    {"name": "rows", "type": "query", "sql": _ROWS},
    {"name": "new", "type": "new_rows", "input": "rows"},
    {"name": "keep", "type": "upsert", "input": "new", "table": "@kept", "key": "id"},
    {"name": "nap", "type": "wait", "duration": "1s"},
    {"name": "sign", "type": "sql", "sql": "INSERT INTO @signatures VALUES ({{ run.id }})"},
    {"name": "append", "type": "pipeline", "pipeline": "@appender"},
]
_EACH_MINUTE = {"kind": "schedule", "cron": "* * * * *"}
_TRAINING = [training.READ, training.SPLIT, training.TRAIN, training.SCORE, training.GATE]
_TRAINING_ENDS = """
SELECT state::text, count(*) FROM rowmill.runs r JOIN rowmill.pipelines p ON p.id = pipeline_id
WHERE name = '@trainer' GROUP BY 1
"""
_VERSIONS = """
SELECT max(version), count(*) - count(DISTINCT run_id) FROM rowmill.artifacts WHERE name = '@churn' AND kind = 'model'
"""


class Workflows:
    def __init__(self, site, *, trains):
        self._site, self._looks = site, Counter()
        self._siblings = flow = Flow(site, "flow", "siblings", trigger="change", sql=_SIBLINGS).apply()
        stages = [{"name": "one", "sql": "SELECT count(*) FROM messages WHERE id < 100"}]
        self._appender = flow.beside("appender", stages=stages, destination={"table": "@log", "mode": "append"}).apply()
        flow.sql("CREATE TABLE @signatures (run bigint); GRANT INSERT ON @signatures TO PUBLIC")
        self._job = flow.beside("job", trigger=_OFTEN, steps=_STEPS).apply()
        self._trainer = None
        if trains:
            flow.sql(training.CUSTOMERS)
            self._trainer = flow.beside("trainer", trigger=_EACH_MINUTE, steps=_TRAINING).apply()

    def read(self, stopping):
        while not stopping.wait(0.2):
            try:
                self._looks[self._siblings.value(_AGREE)] += 1
            except (psycopg.OperationalError, psycopg.errors.UndefinedTable, RowmillError):
                self._looks["unanswered"] += 1

    def verdicts(self, patience):
        flow, job = self._siblings, self._job
        if self._trainer:
            yield self._training_verdict(patience)
        job.edit(trigger="manual").apply()
        until(lambda: all(run.finished_at for run in job.runs), patience)
        job.run()
        waiting.wait(self._site.db, flow.name, patience)
        for each in flow, job, self._appender:
            control.disable(self._site.db, "chaos", each.name)

        ran = "FROM rowmill.runs r JOIN rowmill.pipelines p ON p.id = pipeline_id"
        ends = dict(self._site.sql(f"SELECT state::text, count(*) {ran} GROUP BY 1 ORDER BY 1"))
        # Training has a low CPU priority. It can take so long here that it reaches the limit on lost workers.
        outlasted = f"name = '{flow.fill('@trainer')}' AND message ~ 'workers died while they had this run'"
        failures = self._site.sql(f"SELECT name || ': ' || message {ran} WHERE state = 'failed' AND NOT ({outlasted})")
        taken_over = int(self._site.value("SELECT sum(crashes) FROM rowmill.runs"))
        yield Verdict("no run failed", f"{listed(ends)}; {taken_over} taken over", [text for (text,) in failures])

        problems = [f"{self._looks[False]} reads saw tables of two runs"] if self._looks[False] else []
        if not self._looks[True]:
            problems.append("none was answered")
        yield Verdict(
            "sibling tables always agreed",
            f"{self._looks[True]:,} reads",
            problems,
        )

        good = f"{ran} WHERE state = 'succeeded' AND name ="
        differences = {
            "a signature": ("SELECT run FROM @signatures", f"SELECT r.id {good} '@job'"),
            "an append": ("SELECT 1 FROM @log", f"SELECT 1 {good} '@appender'"),
            "a change": ("TABLE @whole", f"SELECT count(*), sum(version) FROM ({_ROWS}) m"),
            "a new row": ("SELECT k.* FROM @kept k JOIN messages USING (id)", _ROWS),
        }
        problems = [
            f"{what} is {fault}"
            for what, (held, due) in differences.items()
            for fault, query in (("lost", f"{due} EXCEPT ALL {held}"), ("there too often", f"{held} EXCEPT ALL {due}"))
            if flow.sql(query)
        ]
        yield Verdict(
            "each run wrote once, and the last saw every change", f"{len(flow.rows('@log')):,} appends", problems
        )

    def _training_verdict(self, patience):
        trainer = self._trainer.edit(trigger="manual").apply()
        until(lambda: all(run.finished_at for run in trainer.runs), patience)
        ends = dict(trainer.sql(_TRAINING_ENDS))
        succeeded, failed = ends.get("succeeded", 0), ends.get("failed", 0)
        # Old versions are deleted, so the newest one's number tells how many were stored.
        ((versions, repeated),) = trainer.sql(_VERSIONS)
        problems = [] if succeeded else ["no run succeeded"]
        # A run may fail after it has stored its version.
        if repeated or not succeeded <= (versions or 0) <= succeeded + failed:
            problems.append(f"{succeeded} good and {failed} failed runs stored {versions} versions")
        return Verdict("each training run stored one version", f"{succeeded} runs", problems)
