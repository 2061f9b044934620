"""The work that is measured: tickets, a pipeline that classifies them, and the check of its results."""

import time

from bench.question import MAX_TOKENS, PROMPT, SENTIMENTS
from bench.stage import require, require_alive, stop_fleet

WIDTH = 300
COLUMNS = "id bigint PRIMARY KEY, body text"
STALL_SECONDS = 60
POLL_SECONDS = 0.01

_TRANSFORM = {
    "prompt": PROMPT + "{{body}}",
    "params": {"max_tokens": MAX_TOKENS},
    "outputs": [{"column": "sentiment", "values": SENTIMENTS}, {"column": "length", "type": "integer"}],
}
# The simulator reads each of these as the sentiment in the same place, and finds no cue in the filler.
_CUES = ["thanks", "noted", "terrible"]
_FILLER = " the order left the depot on a Monday and the note inside it named another street"


def body(width=WIDTH):
    """SQL over `id`."""
    return f"rpad('Ticket ' || id || ' ' || (ARRAY{_CUES})[mod(id, 3) + 1], {width}, '{_FILLER}')"


def pipe(site, rows=0, *, width=WIDTH, latency_ms=0, **fields):
    """A filled source and a declaration over it that is not applied yet."""
    made = site.pipe(**{"columns": COLUMNS, "transform": _TRANSFORM, "budget": "unlimited"} | fields)
    behave(made, latency_ms=latency_ms)
    site.sim.reset(made.model)
    if rows:
        with site.connect(autocommit=True) as connection:
            connection.execute(f"INSERT INTO {made.source} SELECT id, {body(width)} FROM generate_series(1, {rows}) id")
            connection.execute(f"VACUUM ANALYZE {made.source}")
    return made


def answered(site, rows):
    """A pipeline whose few short rows a fleet has answered. The fleet has stopped again."""
    made = pipe(site, rows, width=30)
    site.start()
    made.run()
    stop_fleet(site)
    return made


def behave(pipe, **behaviour):
    pipe.behave(track_repeats=False, **behaviour)


def await_rows(pipe, rows, connection, counted="answered"):
    """Counting the target takes CPU from those who fill it, so that begins only after the last answer."""
    _await(pipe, "answers", rows, lambda: pipe.stats[counted], 5 * POLL_SECONDS)
    _await(pipe, "rows", rows, lambda: written(pipe, connection), POLL_SECONDS)


def _await(pipe, what, wanted, read, longest_pause):
    last, moved_at = 0, time.monotonic()
    while (done := read()) < wanted:
        require_alive(pipe.site)
        # Near the end a long pause would be added to the time that is measured.
        pause = POLL_SECONDS if wanted - done < max(0.2 * wanted, 3 * (done - last)) else longest_pause
        if done > last:
            last, moved_at = done, time.monotonic()
        require(time.monotonic() - moved_at < STALL_SECONDS, f"stalled at {done:,} of {wanted:,} {what}")
        time.sleep(pause)


def written(pipe, connection):
    return connection.execute(f"SELECT count(*) FROM {pipe.target}").fetchone()[0]


def verify(pipe, rows):
    found = verify_so_far(pipe)
    require(found == rows, f"{found:,} rows were written, not {rows:,}")


def verify_so_far(pipe):
    """Each row that is written is right and took one call, and no other call was made. Returns their number."""
    with pipe.site.connect() as connection:
        rows, right, letters = connection.execute(
            f"""SELECT count(*),
                       count(*) FILTER (WHERE t.length = length(s.body) + {len(PROMPT)}
                                          AND t.sentiment = (ARRAY{SENTIMENTS})[mod(id, 3) + 1]),
                       (SELECT count(*) FROM rowmill.dead_letters)
                FROM {pipe.target} t LEFT JOIN {pipe.source} s USING (id)"""
        ).fetchone()
    require(right == rows, f"{rows - right:,} of {rows:,} rows are wrong")
    require(not letters, f"there are {letters:,} dead letters")
    statuses = pipe.stats["statuses"]
    require(set(statuses) == {"200"}, f"the simulator's replies were {statuses}")
    require(pipe.calls == rows, f"{pipe.calls:,} calls were made for {rows:,} rows")
    return rows
