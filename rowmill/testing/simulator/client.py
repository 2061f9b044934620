"""Starts a simulator and controls it. Only the standard library is imported here."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

_TIMEOUT_SECONDS = 30
_GRACE_SECONDS = 5


class Simulator:
    """A running simulator. Behaviour and stats belong to a model name, so callers can share one process."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    @property
    def pid(self) -> int:
        return int(self._request("GET", "pid"))

    def configure(self, model: str, **behaviour: Any) -> None:
        """Replaces the model's behaviour, keeps its stats and releases its held calls and batches.

        "*" stands for every model that has no behaviour of its own. The keywords are the fields of
        `rowmill.testing.simulator.behaviour.Behaviour`; a wrong one raises ValueError.
        """
        self._request("PUT", "behaviour", model, json.dumps(behaviour))

    def script(self, **script: Any) -> None:
        """Put `rules` and `answers` before those of "*", and keep the rest of its behaviour."""
        self._request("POST", "script", body=json.dumps(script, default=str))

    def release(self, model: str) -> None:
        """Answers the calls and batches that are held now. The rule stays, and may hold later ones."""
        self._request("POST", "release", model)

    def reset(self, model: str | None = None) -> None:
        """Forgets the stats, recorded calls, earlier answers and prompt cache of one model or of all.

        Behaviour stays. Batches leave `batches`, though the providers' endpoints still serve them.
        """
        self._request("POST", "reset", model)

    def stats(self, model: str | None = None) -> dict[str, Any]:
        """One model's stats, or the totals.

        `input_tokens` includes `cached_tokens` and `cache_write_tokens`. These, `output_tokens` and `answered`
        count live calls, and each has a twin with the prefix `batch_`. `batched` leaves out failed batches.
        """
        stats: dict[str, Any] = self._request("GET", "stats", model)
        return stats | {"per_second": {int(second): count for second, count in stats["per_second"].items()}}

    def calls(self, model: str | None = None) -> list[dict[str, Any]]:
        """Return the calls that arrived while `record` was on, oldest first.

        Without `model`, it returns the calls of all models. A call's `status` is None until there is a reply.
        """
        return list(self._request("GET", "calls", model))

    def batches(self, model: str) -> list[dict[str, Any]]:
        """Oldest first. With either provider, `status` is in_progress, completed, expired, cancelled or failed."""
        return list(self._request("GET", "batches", model))

    def stored(self, model: str) -> list[str]:
        """Return the ids of the files and the ended message batches that hold a model's requests or replies."""
        return list(self._request("GET", "stored", model))

    def _request(self, method: str, name: str, model: str | None = None, body: str | None = None) -> Any:
        query = "" if model is None else "?" + urlencode({"model": model})
        # urllib would send this through a proxy named in the environment.
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request(method, f"/_simulator/{name}{query}", body)
            response = connection.getresponse()
            reply = json.load(response)
        if response.status != 200:
            raise ValueError(reply["error"]["message"])
        return reply


@contextmanager
def running(latency_ms: float = 0, sigma: float = 0, seed: int = 0, port: int = 0) -> Iterator[Simulator]:
    """A simulator in a process of its own, which ends with the block."""
    options = [f"--latency-ms={latency_ms}", f"--sigma={sigma}", f"--seed={seed}", f"--port={port}"]
    command = [sys.executable, "-m", "rowmill.testing.simulator", *options]
    # In the terminal's process group, Ctrl-C would end it while its clients still wait for their last answers.
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            assert process.stdout is not None
            if not (url := process.stdout.readline().strip()):
                raise RuntimeError(f"the simulator did not start (exit status {process.wait()})")
            yield Simulator(url)
        finally:
            process.terminate()
            try:
                process.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
