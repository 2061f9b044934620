"""Requeue the dead letters whose error holds some text, and wait for them. Set ROWMILL_URL and ROWMILL_TOKEN."""

import argparse

import rowmill

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pipeline")
parser.add_argument("text")
options = parser.parse_args()

with rowmill.Client() as client:
    requeued = client.requeue(options.pipeline, search=options.text).requeued
    status = client.wait(options.pipeline)
print(f"{requeued} requeued; {status.dead_letters} dead letters are left")
