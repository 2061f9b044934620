"""Redo a pipeline's stale rows for no more than a price, and wait. Set ROWMILL_URL and ROWMILL_TOKEN."""

import argparse
import sys

import rowmill

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pipeline")
parser.add_argument("--max-usd", type=float, required=True)
options = parser.parse_args()

with rowmill.Client() as client:
    try:
        started = client.start_backfill(options.pipeline, stale=True, max_usd=options.max_usd)
        client.wait(options.pipeline)
    except rowmill.ApiError as error:
        sys.exit(error.message)
    (run,) = client.backfills(options.pipeline, limit=1, before=started.id + 1)
print(f"backfill {run.id} is {run.state}: {run.rows_done} rows, {run.dead_letters} dead letters")
sys.exit(run.reason)
