"""First loads of inputs that nothing was tuned to, each beside the usual one. One worker, and an instant model.

Every pipeline of a case is enabled before the worker starts, so that they are all busy together. The time runs from the
worker's first heartbeat until the last first load is done.
"""

import subprocess
import time
from dataclasses import dataclass, field

from bench import tickets
from bench.meters import CpuMeter, peak_megabytes
from bench.relay import relayed
from bench.stage import DEFAULTS, Stopwatch, require, require_alive
from registry.operations import control

REPEATS = 3
SLOTS = 256
STALL_SECONDS = 3600
USUAL = "the usual"

_MODEL = "shared"
_LENGTH = {"column": "length", "type": "integer"}
_KINDS = [{"values": ["a", "b", "c"]}, {"type": "integer"}, {"type": "boolean"}, {"type": "numeric"}, {"type": "text"}]
_PARSED = "json_build_object('ticket', json_build_object('text', {body}, 'tags', ARRAY['a', 'b']))"


@dataclass(frozen=True)
class Case:
    rows: int = 20_000
    columns: str = tickets.COLUMNS
    # SQL over `id`, with `{body}` for the text.
    values: str = "id, {body}"
    width: int = tickets.WIDTH
    transform: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)
    pipelines: int = 1
    has_tls: bool = False


CASES = {
    USUAL: Case(),
    "uuid keys": Case(columns="id uuid PRIMARY KEY, body text", values="gen_random_uuid(), {body}"),
    "composite keys": Case(
        columns="shop text, day date, id int, body text, PRIMARY KEY (shop, day, id)",
        values="'shop ' || mod(id, 97), date '2025-01-01' + mod(id, 365), id, {body}",
    ),
    "20 outputs": Case(
        transform={
            "outputs": [_LENGTH, *({"column": f"c{n}"} | _KINDS[n % 5] for n in range(19))],
            "params": {"max_tokens": 1000},
        }
    ),
    # To find a sentiment in so long a text, the simulator would need more CPU than the whole fleet.
    "100 kB rows": Case(rows=5000, width=100_000, transform={"outputs": [_LENGTH]}),
    "JSONata": Case(
        columns="id bigint PRIMARY KEY, payload jsonb",
        values=f"id, {_PARSED}",
        transform={
            "inputs": {"body": {"jsonata": "payload.ticket.text"}},
            "outputs": [{"column": "sentiment", "jsonata": "$uppercase(sentiment)"}, _LENGTH],
        },
    ),
    "TLS": Case(has_tls=True),
    "50 pipelines": Case(rows=2000, pipelines=50),
    "500 pipelines": Case(rows=1000, pipelines=500),
}
_LEAST_SHARES = {"50 pipelines": 0.8, "500 pipelines": 0.6}


def run(stage, report, repeats, options):
    for _ in range(repeats):
        for name, case in CASES.items():
            if name in (options.only or [name]):
                report.add(name, measure(stage, case, case.rows // (10 if options.quick else 1)))
    for name in CASES:
        if name != USUAL:
            ratios = report.ratios(name, USUAL, "rows/s")
            report.claim(f"rows/s: {name} / {USUAL}", ratios, at_least=_LEAST_SHARES.get(name))


def measure(stage, case, rows):
    with stage.site(max_concurrency=SLOTS) as site, site.connect(autocommit=True) as observer:
        env = _through_tls(stage, site) if case.has_tls else None
        pipes = [_pipe(site, observer, case, rows, number * rows) for number in range(case.pipelines)]
        for pipe in pipes:
            control.enable(site.db, "bench", pipe.name)
        site.start(workers=0, env=env)
        stage.settle()
        worker = site.worker(env)
        _await_count(site, observer, "rowmill.processes", 2)
        meter = CpuMeter(worker=[worker.pid], PostgreSQL=[stage.postgres.pid])
        with Stopwatch() as watch:
            _await_count(site, observer, "rowmill.backfills WHERE state = 'done'", len(pipes))
        cpu, total = meter.read(), rows * len(pipes)
        right = f"SELECT count(*) FROM {{target}} WHERE length = {case.width + len(tickets.PROMPT)}"
        require(
            sum(observer.execute(pipe.fill(right)).fetchone()[0] for pipe in pipes) == total,
            "rows are missing or wrong",
        )
        figures = {f"{name}, ms a row": 1000 * seconds / total for name, seconds in cpu.items()}
        return {"rows/s": total / watch.seconds} | figures | {"peak MB": peak_megabytes(worker.pid)}


def _await_count(site, observer, rows, count):
    began = time.monotonic()
    while observer.execute(f"SELECT count(*) FROM {rows}").fetchone()[0] < count:
        require_alive(site)
        require(time.monotonic() - began < STALL_SECONDS, f"there are still fewer than {count} of {rows}")
        time.sleep(min(1, 0.01 + (time.monotonic() - began) / 200))


def _pipe(site, session, case, rows, ids_after):
    """All pipelines call one model. Their rows differ, so that no answer serves two."""
    pipe = tickets.pipe(site, columns=case.columns, model=_MODEL).edit(transform=case.transform, **case.fields)
    values = case.values.replace("{body}", tickets.body(case.width))
    ids = f"generate_series({ids_after + 1}, {ids_after + rows}) id"
    session.execute(f"INSERT INTO {pipe.source} SELECT {values} FROM {ids}")
    session.execute(f"VACUUM ANALYZE {pipe.source}")
    pipe.apply(enable=False)
    return pipe


def _through_tls(stage, site):
    """Returns the variables that make a worker trust the relay."""
    certificate = str(site.folder / "relay.pem")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=relay -addext subjectAltName=IP:127.0.0.1"
    leaf = ["-addext", "basicConstraints=critical,CA:FALSE", "-keyout", certificate, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *leaf], check=True, capture_output=True)
    provider = {"base_url": relayed(site, f"{stage.sim.url}/v1", certificate=certificate), "max_concurrency": SLOTS}
    site.configure(providers={"sim": provider}, **DEFAULTS)
    return {"SSL_CERT_FILE": certificate}
