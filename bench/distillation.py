"""The calls that distillation saves beside TRACER, and its speed and memory.

The simulator is the teacher, and answers each text with its public label. --only chooses among these cases:

banking77   The share of rows sent, with 77 labels and short texts. It is a default case if --banking77 is given.
docstrings  The same with 5 labels and longer texts.
rates       Rows a second, on made-up tickets. It is a default case.
million     The peak memory of a worker and its subprocesses while they distill 1,000,000 rows, or --rows.
guarantee   How often the tolerance is exceeded, in simulations with no fleet.

The first two cases run TRACER too if --only also names `tracer`. If it names `draws`, they also run their rounds with
no fleet for five seeds, since the share depends on the random sample. Each takes several minutes.
"""

import json
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from msgspec.structs import replace

from bench import labelled_texts, local_embeddings
from bench.meters import CpuMeter, peak_megabytes
from bench.peers import installs
from bench.stage import Stopwatch, require
from registry.learning import encoder_files
from registry.learning.distillation import pools
from registry.learning.distillation.shapes import DEFAULT_ENCODER
from tests.harness import simulated_loads, topics

REPEATS = 1
CASES = ("banking77", "docstrings", "tracer", "draws", "rates", "million", "guarantee")
TOLERANCES = {0.05: 21, 0.02: 25}
ROWS, ENCODED_ROWS, FIRST_ROWS, MANY_ROWS, SIMULATIONS = 200_000, 5_000, 3_000, 1_000_000, 100
DRAWS = 5
TRACER = "tracer-llm==0.3.3"

_SENT, _DIFFER, _RATE, _CPU, _PEAK = "sent, %", "differ, %", "rows/s", "CPU ms/row", "peak MB"
_SECONDS = 3600
_TRACER_SCRIPT = Path(installs.__file__).with_name("tracer_fit.py")


def run(stage, report, repeats, options):
    cases = options.only or ["rates", *(["banking77"] if options.banking77 else [])]
    scale = 10 if options.quick else 1
    if "banking77" in cases:
        require(options.banking77, "the case banking77 needs --banking77")
        _shares(stage, report, repeats, "banking77", labelled_texts.banking77(options.banking77)[::scale], cases)
        for tolerance, target in TOLERANCES.items():
            report.expect(f"banking77 at {tolerance}, rowmill", _SENT, at_most=target)
    if "docstrings" in cases:
        _shares(stage, report, repeats, "docstrings", labelled_texts.docstrings()[::scale], cases)
    if "rates" in cases:
        _rates(stage, report, repeats, options.rows or ROWS // scale, ENCODED_ROWS // scale)
    if "million" in cases:
        report.add("large table", _first_load(stage, options.rows or MANY_ROWS // scale))
        report.expect("large table", _PEAK, at_most=2000)
    if "guarantee" in cases:
        _guarantee(report, SIMULATIONS // scale)


def _shares(stage, report, repeats, name, rows, cases):
    texts, answers = [text for text, _ in rows], [(label,) for _, label in rows]
    task = simulated_loads.task_of(answers, encoder=encoder_files.pin(DEFAULT_ENCODER), threads=0)
    encoded = pools.encode(task, texts) if {"tracer", "draws"}.intersection(cases) else None
    for repeat in range(repeats):
        for tolerance in TOLERANCES:
            report.add(f"{name} at {tolerance}, rowmill", _load(stage, rows, tolerance, repeat))
        by_tracer = _tracer(rows, pools.read(texts, encoded).texts.vectors, repeat) if "tracer" in cases else ()
        for tolerance, (sent, differing) in zip(TOLERANCES, by_tracer, strict=False):
            report.add(f"{name} at {tolerance}, tracer", {_SENT: 100 * sent, _DIFFER: 100 * differing})
    for tolerance in TOLERANCES:
        for seed in range(DRAWS if "draws" in cases else 0):
            load = simulated_loads.run(replace(task, tolerance=tolerance, seed=seed), texts, answers, encoded)
            shares = {_SENT: 100 * load.sent_share, _DIFFER: 100 * load.differing_share}
            report.add(f"{name} at {tolerance}, {DRAWS} draws", shares)
        ours, theirs = (f"{name} at {tolerance}, {who}" for who in ("rowmill", "tracer"))
        report.claim(f"{name} at {tolerance}: rowmill's calls / tracer's", report.ratios(ours, theirs, _SENT))
        report.expect(ours, _DIFFER, at_most=100 * tolerance)


def _load(stage, rows, tolerance, repeat):
    labels = dict(rows)
    transform = {
        # The random choices of a load follow from its prompt.
        "prompt": f"Text {repeat}: {{{{body}}}}",
        "outputs": [{"column": "label", "values": sorted(set(labels.values()))}],
        "distill": {"tolerance": tolerance},
    }
    with stage.site() as site:
        pipe = site.pipe(0, transform=transform)
        # The first match wins, and one text may be part of a longer one.
        by_length = sorted(labels, key=len, reverse=True)
        pipe.behave(answers=[{"contains": text, "fields": {"label": labels[text]}} for text in by_length])
        _insert(pipe, [text for text, _ in rows])
        site.start()
        with Stopwatch() as watch:
            pipe.apply()
            pipe.wait(_SECONDS)
        written = pipe.sql("SELECT body, label, _answered_by FROM {target} JOIN {source} USING (id)")
        differing = [by for text, label, by in written if label != labels[text]]
        require(len(written) == len(rows) and set(differing) <= {"student"}, "rows are missing, or wrongly answered")
        require(not pipe.stats["repeats"], "a row was paid for twice")
        shares = {_SENT: 100 * pipe.calls / len(rows), _DIFFER: 100 * len(differing) / len(rows)}
    return shares | {"seconds": watch.seconds}


def _insert(pipe, texts):
    last = pipe.value("SELECT count(*) FROM {source}")
    statement = (
        "INSERT INTO {source} (id, body) SELECT %s + n, text FROM unnest(%s::text[]) WITH ORDINALITY t (text, n)"
    )
    pipe.sql(statement, last, texts)


def _tracer(rows, vectors, seed):
    """TRACER gets the vectors that the student gets."""
    python = installs.installed("tracer", TRACER) / "python"
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "vectors.npy"), vectors)
        Path(folder, "labels.json").write_text(json.dumps([label for _, label in rows]))
        command = [python, _TRACER_SCRIPT, folder, str(seed), *map(str, TOLERANCES)]
        done = subprocess.run(command, capture_output=True, text=True)
    require(done.returncode == 0, f"TRACER failed: {done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def _rates(stage, report, repeats, rows, encoded_rows):
    for _ in range(repeats):
        report.add("no encoder, first load", _first_load(stage, rows))
        texts, figures = _live_rows(stage, encoded_rows)
        report.add("encoder, live rows", figures)
        report.add("encoder, bare", local_embeddings.bare(texts, model=DEFAULT_ENCODER))
    report.expect("no encoder, first load", _RATE, at_least=5000)
    report.claim(f"{_RATE}: encoder / bare", report.ratios("encoder, live rows", "encoder, bare", _RATE), at_least=0.8)


def _first_load(stage, rows):
    """The time includes the rounds and the calls."""
    with stage.site() as site:
        pipe = topics.topic_pipe(site, budget={"calls": 2 * rows})
        texts = pipe.texts(rows)
        for start in range(0, rows, 100_000):
            _insert(pipe, texts[start : start + 100_000])
        worker, _ = processes = site.start()
        stage.settle()
        meter = _meter(stage, processes)
        with _peak_memory(worker.pid) as peaks, Stopwatch() as watch:
            pipe.apply()
            pipe.wait(_SECONDS)
        figures = {_RATE: rows / watch.seconds, _CPU: 1000 * meter.read()["all"] / rows, _PEAK: max(peaks)}
        written = pipe.written
        require(len(written) == rows, f"{len(written):,} of {rows:,} rows are written")
        differing = sum(written[id_] != pipe.topic_of(text) for id_, text in enumerate(texts, 1))
        require(differing <= topics.TOLERANCE * rows, f"{differing:,} rows differ")
        return figures | {_SENT: 100 * pipe.calls / rows, _DIFFER: 100 * differing / rows}


def _live_rows(stage, rows):
    """A first load certifies the student, and a few live rows load it, before the clock starts."""
    with stage.site() as site:
        pipe = topics.topic_pipe(site, FIRST_ROWS, transform={"distill": {"tolerance": topics.TOLERANCE}})
        processes = site.start()
        pipe.run().insert(100)
        calls, texts = pipe.wait().calls, pipe.texts(rows)
        stage.settle()
        meter = _meter(stage, processes)
        with Stopwatch() as watch:
            pipe.add(texts)
            pipe.wait(_SECONDS)
        figures = {_RATE: rows / watch.seconds, _CPU: 1000 * meter.read()["all"] / rows}
        pipe.assert_within_tolerance()
        return texts, figures | {_SENT: 100 * (pipe.calls - calls) / rows}


def _meter(stage, processes):
    return CpuMeter(all=[stage.postgres.pid, stage.redis.pid, *(process.pid for process in processes)])


@contextmanager
def _peak_memory(pid):
    """Yield a list that gets, five times a second, the sum of the high-water marks of a process and its children."""
    peaks, is_done = [], threading.Event()

    def measure():
        worker = psutil.Process(pid)
        while not is_done.wait(0.2):
            # A subprocess may exit between being listed and being read.
            with suppress(OSError, TypeError, psutil.Error):
                peaks.append(sum(peak_megabytes(each.pid) for each in [worker, *worker.children(recursive=True)]))

    thread = threading.Thread(target=measure)
    thread.start()
    try:
        yield peaks
    finally:
        is_done.set()
        thread.join()


def _guarantee(report, simulations):
    for order in simulated_loads.ORDERS:
        loads = [simulated_loads.with_a_noisy_teacher(seed, order) for seed in range(simulations)]
        row = f"noisy teacher, {order}"
        report.add(
            row,
            {
                "loads": simulations,
                "certified": sum(load.is_certified for load in loads),
                "exceeded, %": 100 * sum(load.exceeds_tolerance for load in loads) / simulations,
                f"mean {_SENT}": 100 * np.mean([load.sent_share for load in loads]),
                f"mean {_DIFFER}": 100 * np.mean([load.differing_share for load in loads]),
            },
        )
        report.expect(row, "exceeded, %", at_most=5)
