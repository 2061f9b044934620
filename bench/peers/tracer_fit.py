"""TRACER on a table: ask about random rows, fit once, and route the others. It runs in TRACER's own virtualenv.

Takes a folder with vectors.npy and labels.json, a seed, and tolerances. Prints for each tolerance the shares of rows
that were sent to the model and that differ, for the number of first rows that sends the fewest.
"""

import json
import sys
import tempfile
from hashlib import sha256
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from tracer import api
from tracer.config import FitConfig
from tracer.fit import pipeline, surrogate

# On banking77 these are 2,000, 4,000 and 6,000 rows.
FIRST_SHARES = (0.153, 0.306, 0.459)
# Its linear and neural candidates remain. The trees take many times as long.
SKIPPED = ("dt", "rf", "et", "gbt", "xgb")

_searched = {}


def search_once(*arrays, **options):
    """TRACER trains the same seeded candidates again for each of its three methods, and for each tolerance."""
    key = tuple(sha256(array.tobytes()).digest() for array in arrays)
    if key not in _searched:
        _searched[key] = surrogate.search_best_surrogate(*arrays, **options)
    return _searched[key]


def shares(vectors, labels, first, tolerance):
    with tempfile.TemporaryDirectory() as name:
        traces, policy = Path(name, "traces.jsonl"), Path(name, "policy")
        traces.write_text("".join(json.dumps({"input": str(n), "teacher": labels[n]}) + "\n" for n in range(first)))
        target = 1 - tolerance
        config = FitConfig(target, frontier_targets=(target,), verbose=False, skip_candidates=SKIPPED)
        if not api.fit(traces, policy, embeddings=vectors[:first], config=config).manifest.selected_method:
            return 1.0, 0.0
        given = api.load_router(policy).predict_batch(vectors[first:])["labels"]
    differing = sum(answer not in (None, label) for answer, label in zip(given, labels[first:], strict=True))
    return (first + given.count(None)) / len(labels), differing / len(labels)


def main(folder, seed, *tolerances):
    pipeline.search_best_surrogate = search_once
    vectors, labels = np.load(Path(folder, "vectors.npy")), json.loads(Path(folder, "labels.json").read_text())
    order = np.random.default_rng(int(seed)).permutation(len(labels))
    vectors, labels = vectors[order], [labels[n] for n in order]
    firsts = [round(share * len(labels)) for share in FIRST_SHARES]
    print(json.dumps([min(shares(vectors, labels, first, float(each)) for first in firsts) for each in tolerances]))


if __name__ == "__main__":
    # TRACER is not timed, and on a busy machine the threads of these small products only wait for each other.
    with threadpool_limits(1):
        main(*sys.argv[1:])
