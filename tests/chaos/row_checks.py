"""No row is missed, and no wrong value is written."""

from collections import Counter

from tests.chaos import pipelines
from tests.chaos.forms import LEASE_SECONDS
from tests.chaos.schedule import of_kind
from tests.chaos.verdicts import Verdict, listed

# A letter is dated when it is stored. A freeze, a crash of PostgreSQL and a 429 may all come between.
_LETTER_DELAY_SECONDS = 6 * LEASE_SECONDS


def at_rest(pipes, faults):
    """A dead letter excuses its row, which may be absent or keep the answer to its earlier text."""
    letters = {name: pipe.letters for name, pipe in pipes.items()}
    lost, wrong, grains = [], [], {}
    for name, pipe in pipes.items():
        expected, written = pipelines.recomputed(pipe), pipelines.written(pipe)
        excused = {letter.key for letter in letters[name]}
        grains[name] = len(expected)
        lost += [f"{name} lacks {grain}" for grain in expected.keys() - written.keys() - excused]
        wrong += [f"{name} has the orphan {grain}" for grain in written.keys() - expected.keys()]
        wrong += [f"{name} has a dead letter for the absent {grain}" for grain in excused - expected.keys()]
        wrong += [
            f"{name} has {written[grain]!r} for {expected[grain]!r}"
            for grain in (expected.keys() & written.keys()) - excused
            if written[grain] != expected[grain]
        ]
    return [
        Verdict("no row is lost", listed(grains), lost),
        Verdict("no wrong value and no orphan", f"{sum(grains.values()):,} grains recomputed", wrong),
        _explained(letters, faults),
    ]


def _explained(letters, faults):
    """Only an answer and its repair that were both garbled make a letter. An outage leaves rows their attempts."""
    garblings = of_kind(faults, "garbled answers")

    def is_explained(letter):
        at = letter.failed_at.timestamp()
        is_timely = any(fault.began <= at <= fault.ended + _LETTER_DELAY_SECONDS for fault in garblings)
        return is_timely and letter.stage == "validate" and "also after a repair" in letter.error

    problems = [
        f"{name} {letter.key} at {letter.failed_at:%T}, stage {letter.stage}: {letter.error}"
        for name, some in letters.items()
        for letter in some
        if not is_explained(letter)
    ]
    stages = Counter(letter.stage for some in letters.values() for letter in some)
    return Verdict("the faults explain every dead letter", listed(stages), problems)


def after_requeue(pipes, requeued):
    problems = []
    for name, pipe in pipes.items():
        problems += [f"{name} {letter.key} is still dead: {letter.error}" for letter in pipe.letters]
        differing = pipelines.recomputed(pipe).items() ^ pipelines.written(pipe).items()
        problems += [f"{name} differs at {grain}" for grain in {grain for grain, _ in differing}]
    return Verdict("a requeue leaves every target exact", f"{requeued:,} requeued", problems)


def on_the_way(site, pipes):
    writes = sum(pipe.status.progress.rows_written for pipe in pipes.values() if not pipelines.is_grouped(pipe))
    problems = [
        f"{target} {key} went from {was!r} to {became!r}" for target, key, was, became in site.sql("TABLE wrong_writes")
    ]
    return Verdict("no write was another row's, or older than the last", f"{writes:,} writes", problems)
