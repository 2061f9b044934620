"""python -m tests.chaos [--short | --soak] [--seed N]"""

import argparse
import json
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from tests import chaos
from tests.chaos import schedule
from tests.chaos.forms import BEATS, FULL, ROUND_SECONDS, SHORT, SOAK, WORKERS
from tests.chaos.run import Run, installation
from tests.chaos.verdicts import listed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=chaos.__doc__)
    parser.add_argument("--short", action="store_true", help="fewer rows, and each kind of fault once")
    parser.add_argument("--soak", action="store_true", help="half an hour, in which nothing may grow")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1_000_000), help="fixes the faults and writes")
    options = parser.parse_args()
    form = SHORT if options.short else SOAK if options.soak else FULL
    faults = schedule.draw(options.seed, form.rounds)

    sys.stdout.reconfigure(line_buffering=True)
    print(f"seed {options.seed}: {form.rows:,} rows, {WORKERS} workers, {BEATS} beats")
    kinds = Counter(sorted(fault.kind for fault in faults))
    print(f"{len(faults)} faults in {form.rounds * ROUND_SECONDS} s: {listed(kinds)}")

    folder, has_passed = Path(tempfile.mkdtemp(prefix="rowmill-chaos-")), False
    try:
        has_passed = _passes(folder, form, options.seed, faults)
    finally:
        if has_passed:
            shutil.rmtree(folder)
        else:
            (folder / "faults.jsonl").write_text("".join(json.dumps(asdict(fault)) + "\n" for fault in faults))
            print(f"FAILED with seed {options.seed}; the logs, the faults' times and the database are in {folder}")
    return 0 if has_passed else 1


def _passes(folder, form, seed, faults):
    began, failed = time.monotonic(), 0
    with installation(folder, form) as site:
        for verdict in Run(site, form, seed, faults).verdicts():
            print(verdict)
            failed += bool(verdict.problems)
        stats, rows = site.sim.stats(), site.value("SELECT count(*) FROM messages")
    print(f"{rows:,} rows at the end; {stats['requests']:,} calls, by status: {listed(stats['statuses'])}")
    print(f"{failed or 'no'} checks failed in {time.monotonic() - began:.0f} s")
    return not failed


if __name__ == "__main__":
    sys.exit(main())
