"""What the contestants of the embeddings benchmark share."""

from bench.peers.assignment import START_LOCK

DIMENSIONS = 1536
# The peers get large calls, several at once.
TEXTS_A_CALL, CALLS_AT_ONCE = 1000, 4
AWAIT_START = f"SELECT pg_advisory_lock({START_LOCK})"


def request(model, texts):
    return {"model": model, "input": texts, "dimensions": DIMENSIONS, "encoding_format": "base64"}
