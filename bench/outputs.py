"""What structure costs: a model pipeline's rate with a nested output, a child table or write-back.

Each pipeline asks for the plain pipeline's two outputs. The nested one adds an object that holds a list of objects, and
the one with a child table adds that list as rows. The time of write-back runs until the source has every result.
"""

from bench import tickets
from bench.meters import CpuMeter
from bench.stage import Stopwatch, require
from registry.operations import control

REPEATS = 3
ROWS, QUICK_ROWS = 20_000, 3000

_RATE, _CPU = "rows/s", "CPU ms/row"
_TOPICS = ["price", "delivery", "quality", "support"]
_COMPLAINT = {"topic": {"enum": _TOPICS}, "severity": {"type": "integer", "minimum": 1, "maximum": 5}}
_COMPLAINTS = {"type": "array", "items": {"type": "object", "properties": _COMPLAINT, "required": list(_COMPLAINT)}}
_DETAILS = {
    "type": "object",
    "properties": {"is_urgent": {"type": "boolean"}, "complaints": _COMPLAINTS},
    "required": ["is_urgent", "complaints"],
}
_ITEM = [{"column": "topic", "values": _TOPICS}, {"column": "severity", "type": "integer", "min": 1, "max": 5}]

# The outputs that a case adds, its other fields, and a query for the number of rows that it has got right.
_CASES = {
    "plain": ([], {}, "SELECT count(length) FROM {target}"),
    "nested output": (
        [{"column": "details", "schema": _DETAILS}],
        {},
        "SELECT count(details #> '{complaints,0,severity}') FROM {target}",
    ),
    "child table": (
        [{"table": "complaints", "outputs": _ITEM}],
        {},
        "SELECT count(*) FROM complaints WHERE position = 1",
    ),
    "write-back": ([], {"write_back": ["sentiment"]}, "SELECT count(sentiment) FROM {source}"),
}


def run(stage, report, repeats, options):
    rows = options.rows or (QUICK_ROWS if options.quick else ROWS)
    for _ in range(repeats):
        for name, case in _CASES.items():
            report.add(name, _first_load(stage, rows, *case))
    for name in list(_CASES)[1:]:
        target = 0.8 if name == "nested output" else None
        report.claim(f"rows/s: {name} / plain", report.ratios(name, "plain", _RATE), at_least=target)


def _first_load(stage, rows, outputs, fields, count_right):
    with stage.site() as site, site.connect(autocommit=True) as observer:
        pipe = tickets.pipe(site, rows, columns=f"{tickets.COLUMNS}, sentiment text", **fields)
        plain = pipe.declaration["transform"]["outputs"]
        pipe.edit(transform={"outputs": plain + outputs, "params": {"max_tokens": 200}}).apply(enable=False)
        site.start()
        stage.settle()
        meter = CpuMeter(own=[process.pid for process in site.processes], postgres=[stage.postgres.pid])
        with Stopwatch() as watch:
            control.enable(site.db, "bench", pipe.name)
            tickets.await_rows(pipe, rows, observer)
            if fields:
                pipe.wait(tickets.STALL_SECONDS)
        cpu = sum(meter.read().values())
        right = pipe.value(count_right)
        require(right == pipe.calls == rows, f"{right:,} rows are right after {pipe.calls:,} calls for {rows:,} rows")
    return {_RATE: rows / watch.seconds, _CPU: 1000 * cpu / rows}
