"""How the fleet behaved towards its operator and the application, and whether the run tried what it meant to."""

import re
from collections import Counter

from tests.chaos.backfills import ACTIONS
from tests.chaos.pipelines import SECRET
from tests.chaos.sql_pipelines import BY_CURSOR
from tests.chaos.verdicts import Verdict, listed


def processes(site, havoc):
    return Verdict("no process died by itself", f"{len(site.processes)} were started", havoc.deaths())


def logs(site):
    lines = site.log.read_text().splitlines()
    crashes = [line for line in lines if re.search("worker failed|(?i:traceback)|^[A-Za-z]+Error", line)]
    leaks = [line for line in lines if SECRET in line or "key-of-" in line]
    return [
        Verdict("no failure and no traceback in the log", f"{len(lines):,} lines", crashes),
        Verdict("no row's text and no key in the log", f"{len(lines):,} lines", leaks),
    ]


def application(writers):
    counts = sum((writer.counts for writer in writers), Counter())
    problems = [error for writer in writers for error in writer.errors]
    return Verdict("no write of the application's failed but by a fault of the server's", listed(counts), problems)


def backfills(site, operator):
    """The reconciliations that a cursor's comparisons start are left out, unless one has failed or stopped."""
    statement = (
        "SELECT b.kind || ' ' || b.state FROM rowmill.backfills b JOIN rowmill.pipelines p ON p.id = b.pipeline_id"
        " WHERE NOT (p.name = ANY(%s) AND b.kind = 'reconcile' AND b.state IN ('running', 'done')) ORDER BY 1"
    )
    runs = Counter(kind for (kind,) in site.sql(statement, list(BY_CURSOR)))
    problems = [f"no backfill was told to {action}" for action in ACTIONS if not operator.counts[action]]
    problems += [f"a run ended as {kind}" for kind in runs if not kind.endswith((" done", "requested cancelled"))]
    # Nothing here changes the catalog, and a reconciliation would mend a loss before it could be seen.
    problems += ["a reconciliation ran" for kind in runs if kind.startswith("reconcile")]
    return Verdict("every backfill ended", f"{listed(operator.counts)}; {listed(runs)}", problems)


def coverage(faults):
    struck = [fault for fault in faults if fault.began]
    busy = sum(fault.calls_in_flight > 0 for fault in struck)
    problems = [f"{kind} never struck" for kind in {fault.kind for fault in faults} - {fault.kind for fault in struck}]
    # No call starts while a server is out, and faults are meant to strike then too.
    outages = [fault for fault in struck if fault.track == "servers"]
    in_outages = sum(any(outage.began < fault.began < outage.ended for outage in outages) for fault in struck)
    if 2 * busy < len(struck) - in_outages:
        problems.append("most faults met an idle fleet")
    return Verdict("the faults met work", f"{busy} of {len(struck)} struck with calls in flight", problems)
