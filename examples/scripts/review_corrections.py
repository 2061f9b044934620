"""Show the corrections that need a review, and clear those that the model now agrees with.

Set ROWMILL_URL and ROWMILL_TOKEN. A reviewer's token is enough.
"""

import argparse
import json

import rowmill

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pipeline")
options = parser.parse_args()

with rowmill.Client() as client:
    for correction in client.corrections(options.pipeline, needs_review=True):
        key = json.dumps(correction.key) if isinstance(correction.key, dict) else correction.key
        if correction.value == correction.model_value:
            client.clear_correction(options.pipeline, key, columns=[correction.column])
            print(f"{key}: the model now says {correction.value!r} too, so the correction is cleared")
        else:
            inputs = client.explain(options.pipeline, key).inputs
            print(f"{key}: {correction.value!r} was set, and the model says {correction.model_value!r} of {inputs}")
