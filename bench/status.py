"""How long an operator waits for a report on a pipeline that is far behind, among 500."""

import subprocess
import sys

import httpx

from bench import tickets
from bench.serving import Serve
from bench.stage import Stopwatch, require
from registry.operations import applying

REPEATS = 3
PENDING, DEAD_LETTERS, PIPELINES = 1_000_000, 100_000, 500
SERVER_MS, CLI_MS = 100, 600
# The most that a command may take, as a multiple of what Python takes to import the driver.
START_RATIO, START_REPEATS = 1.6, 9

_ERROR = "the answer has no sentiment"


def run(stage, report, repeats, options):
    pending, letters = (PENDING // 10, DEAD_LETTERS // 10) if options.quick else (PENDING, DEAD_LETTERS)
    with stage.site() as site:
        pipe = tickets.pipe(site)
        pipe.apply()
        _beside_importing_psycopg(pipe, report)
        _fall_behind(pipe, pending, letters)
        others = [site.pipe().draft for _ in range(PIPELINES // (10 if options.quick else 1) - 1)]
        for first in range(0, len(others), 50):
            applying.apply(site.db, "bench", others[first : first + 50], enable=True)
        questions = _in_the_server(pipe, Serve(site), letters), _on_the_command_line(pipe, letters)
        stage.settle()
        for asked, limit in zip(questions, (SERVER_MS, CLI_MS), strict=True):
            for label, is_answered in asked.items():
                # The first call pays for connections and compiled files, and is left out.
                report.claim(f"{label}, ms", [_ms(label, is_answered) for _ in range(1 + repeats)][1:], at_most=limit)


def _ms(label, is_answered):
    with Stopwatch() as watch:
        require(is_answered(), f"{label} gave a wrong answer")
    return 1000 * watch.seconds


def _beside_importing_psycopg(pipe, report):
    """With one pipeline, so that nearly all of a command's time is its start. The turns alternate."""

    def imports_psycopg():
        return subprocess.run([sys.executable, "-c", "import psycopg"]).returncode == 0

    for arguments in ["status"], ["status", pipe.name], ["list"]:
        label = f"rowmill {' '.join(arguments).replace(pipe.name, 'NAME')} / import psycopg"

        def answers(arguments=arguments):
            return pipe.name in pipe.site.cli(*arguments).stdout

        ratios = [_ms(label, answers) / _ms(label, imports_psycopg) for _ in range(START_REPEATS)]
        report.claim(label, ratios, at_most=START_RATIO)


def _in_the_server(pipe, serve, letters):
    http = httpx.Client(base_url=pipe.site.address, headers={"authorization": f"Bearer {pipe.site.token()}"})
    one = f"/pipelines/{pipe.name}"
    expected = {
        "/api/v1/pipelines": pipe.name,
        "/api/v1/status?limit=100": "lag_seconds",
        "/api/v1/status": f'"dead_letters":{letters}',
        f"/api/v1{one}/status": f'"dead_letters":{letters}',
        f"/api/v1{one}/dead-letters": _ERROR,
        "/": pipe.name,
        one: pipe.target,
        f"{one}/runtime": _ERROR,
        "/fleet": "Providers",
        "/lineage": pipe.name,
        "/audit": "enable",
    }
    line = f'rowmill_dead_letters{{pipeline="{pipe.name}",stage="validate"}} {letters}.0'

    def holds(path, text):
        return lambda: text in http.get(path).raise_for_status().text

    asked = {f"GET {path.replace(pipe.name, 'NAME')}": holds(path, text) for path, text in expected.items()}
    return asked | {"a scrape": lambda: line in serve.scrape()}


def _on_the_command_line(pipe, letters):
    remote = {"ROWMILL_URL": pipe.site.address, "ROWMILL_TOKEN": pipe.site.token()}

    def prints(text, *arguments, env=None):
        return lambda: text in pipe.site.cli(*arguments, env=env).stdout

    return {
        "rowmill status NAME": prints(f"{letters:,}", "status", pipe.name),
        "the same through the API": prints(f"{letters:,}", "status", pipe.name, env=remote),
        "rowmill status": prints(f"{letters:,}", "status"),
        "rowmill list": prints(pipe.name, "list"),
        "rowmill dlq list NAME": prints(_ERROR, "dlq", "list", pipe.name),
    }


def _fall_behind(pipe, pending, letters):
    values = {"id": pipe.value("SELECT id FROM rowmill.pipelines"), "pending": pending, "letters": letters}
    with pipe.site.connect(autocommit=True) as connection:
        connection.execute(
            "INSERT INTO rowmill.pending (pipeline_id, grain) SELECT %(id)s, n FROM generate_series(1, %(pending)s) n",
            values,
        )
        connection.execute(
            """INSERT INTO rowmill.dead_letters (pipeline_id, grain, stage, error, raw_answer, generation, attempts)
               SELECT %(id)s, %(pending)s + n, 'validate', %(error)s, repeat('prose ', 50), 1, 1
               FROM generate_series(1, %(letters)s) n""",
            values | {"error": _ERROR},
        )
        connection.execute("VACUUM ANALYZE")
