"""Runs each target under caps on memory and time, and saves the shortest input of each finding."""

import argparse
import os
import resource
import signal
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from types import ModuleType

from tests.fuzz.mutation import mutated, stretched
from tests.fuzz.targets import NAMES

MAX_BYTES = 4 << 30
MAX_SECONDS = 5
STRETCHED_SHARE = 0.04
SIZES = (8_000, 32_000)
# With four times the input, linear time grows by 4 and quadratic time by 16. Shorter times are mostly noise.
MAX_GROWTH, LEAST_SECONDS = 10, 0.25


class TooSlow(BaseException):
    """It is no Exception, so that a parser cannot catch it."""


def stop(*_: object) -> None:
    raise TooSlow


def timed(target: ModuleType, text: str, folder: Path) -> float:
    """Check one input, and return its CPU seconds."""
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
    try:
        target.check(text, folder)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - start


def place_of(error: BaseException) -> str:
    """The error's type and the project's last line before it, by which findings are told apart."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "site-packages" not in frame.filename and frame.name != "stop"]
    last = next(frame for frame in reversed(own) if frame.filename.startswith(str(Path.cwd())))
    return f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"


def fuzz(name: str, seconds: float, random: Random, folder: Path) -> int:
    """Fuzz one target for some CPU seconds, and return the number of findings."""
    target = import_module(f"tests.fuzz.targets.{name}")
    (scratch := folder / name).mkdir()
    findings: dict[str, tuple[str, str]] = {}
    inputs, start = 0, time.process_time()
    while time.process_time() - start < seconds:
        inputs += 1
        text, found = mutated(random, target.EXAMPLES, target.WORDS), None
        try:
            timed(target, text, scratch)
            if random.random() < STRETCHED_SHARE:
                times = []
                for text in stretched(random, text, target.WORDS, SIZES):  # noqa: B020
                    times.append(timed(target, text, scratch))
                # Nested texts are short, and only have to keep to the cap.
                if len(text) > SIZES[0] and times[1] > max(LEAST_SECONDS, MAX_GROWTH * times[0]):
                    found = f"growth-{inputs}", f"{times[0]:.2f} s, then {times[1]:.2f} s"
        except (Exception, TooSlow) as error:
            found = place_of(error), str(error)
        if found and (found[0] not in findings or len(text) < len(findings[found[0]][0])):
            findings[found[0]] = text, found[1]
    print(f"{name}: {inputs:,} inputs in {time.process_time() - start:.0f} CPU seconds, {len(findings)} findings")
    for place, (text, message) in findings.items():
        (path := folder / f"{name}-{place}.txt").write_bytes(text.encode())
        print(f"  {path}: {message!r:.200}", flush=True)
    return len(findings)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seconds", type=float, default=180, help="CPU seconds for each target")
    parser.add_argument("--seed", type=int, default=int.from_bytes(os.urandom(4)))
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    signal.signal(signal.SIGPROF, stop)
    folder = Path(mkdtemp(prefix="rowmill-fuzz-"))
    print(f"--seed {options.seed}")
    return int(sum(fuzz(name, options.seconds, Random(options.seed), folder) for name in options.only) > 0)


if __name__ == "__main__":
    sys.exit(main())
