"""How long an operator waits for a report on a pipeline that is far behind."""

from bench import tickets
from bench.meters import Stopwatch
from bench.serving import Serve
from bench.stage import require
from registry.operations import dead_letters, status

REPEATS = 3
PENDING, DEAD_LETTERS = 1_000_000, 100_000
# The command line's default.
PAGE = 1000
SERVER_MS, CLI_MS = 100, 600

_ERROR = "the answer has no sentiment"


def run(stage, report, repeats, options):
    pending, letters = (PENDING // 10, DEAD_LETTERS // 10) if options.quick else (PENDING, DEAD_LETTERS)
    with stage.site() as site:
        pipe = tickets.pipe(site)
        pipe.apply()
        _fall_behind(pipe, pending, letters)
        questions = _in_the_server(pipe, Serve(site), pending, letters), _on_the_command_line(pipe, letters)
        stage.settle()
        for asked, limit in zip(questions, (SERVER_MS, CLI_MS), strict=True):
            for label, is_answered in asked.items():
                # The first call pays for connections and compiled files, and is left out.
                report.claim(f"{label}, ms", [_ms(label, is_answered) for _ in range(1 + repeats)][1:], at_most=limit)


def _ms(label, is_answered):
    with Stopwatch() as watch:
        require(is_answered(), f"{label} gave a wrong answer")
    return 1000 * watch.seconds


def _in_the_server(pipe, serve, pending, letters):
    def counts_right():
        found = status.status(pipe.db, pipe.name)
        # A long queue is estimated.
        return found.dead_letters == letters and abs(found.queue.computing - pending) <= 0.1 * pending

    def page_is_full():
        return len(dead_letters.page(pipe.db, pipe.name, dead_letters.Selection(), limit=PAGE)) == PAGE

    line = f'rowmill_dead_letters{{pipeline="{pipe.name}",stage="validate"}} {letters}.0'
    return {
        "status()": counts_right,
        f"first {PAGE:,} dead letters": page_is_full,
        "a scrape": lambda: line in serve.scrape(),
    }


def _on_the_command_line(pipe, letters):
    def prints(text, *arguments):
        return lambda: text in pipe.site.cli(*arguments).stdout

    return {
        "rowmill status NAME": prints(f"{letters:,}", "status", pipe.name),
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
