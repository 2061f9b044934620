"""Structured logs. A line has an event and its fields, and never holds a secret or the contents of a row."""

import json
import logging
import sys
import time
import traceback
from datetime import UTC, datetime
from typing import NamedTuple

from registry.settings.model import Settings

_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "asctime", "data", "color_message"}
# How long attempts must go on failing before that counts as trouble.
LASTING_SECONDS = 2


class _Formatter(logging.Formatter):
    def __init__(self, role: str, as_json: bool) -> None:
        super().__init__()
        self._role = role
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {name: value for name, value in record.__dict__.items() if name not in _STANDARD}
        if record.exc_info and record.exc_info[0]:
            # The exception's message is left out, because it may quote a row.
            fields["exception"] = record.exc_info[0].__name__
            fields["traceback"] = "".join(traceback.format_tb(record.exc_info[2]))
        head = {"time": at, "level": record.levelname.lower(), "role": self._role, "pid": record.process}
        if self._as_json:
            return json.dumps(head | {"event": record.getMessage()} | fields, default=str)
        details = "".join(f" {name}={json.dumps(value, default=str)}" for name, value in fields.items())
        return f"{at[11:19]} {record.levelname.lower():7} {self._role}: {record.getMessage()}{details}"


class _Condition(NamedTuple):
    text: str
    since: float
    counts: bool


class Trouble:
    """The conditions that keep a process from making progress. Each is logged when it begins and when it ends."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._by_subject: dict[str, _Condition] = {}

    def current(self, *, except_for: str | None = None) -> str | None:
        """Return the conditions in one text, which the process reports with its heartbeat."""
        conditions = self._by_subject.copy().items()
        texts = [condition.text for subject, condition in conditions if condition.counts and subject != except_for]
        return "; ".join(dict.fromkeys(texts)) or None

    def note(self, subject: str, text: str) -> None:
        """Note a condition that will last until somebody or something ends it."""
        self._note(subject, text, 0)

    def note_failure(self, subject: str, text: str) -> None:
        """Note an attempt that will be repeated. It is reported only if the attempts go on failing for a while."""
        self._note(subject, text, LASTING_SECONDS)

    def _note(self, subject: str, text: str, counts_after: float) -> None:
        now, known = time.monotonic(), self._by_subject.get(subject)
        if known is None:
            self._log.warning("trouble began", extra={"subject": subject, "trouble": text})
        since = known.since if known else now
        self._by_subject[subject] = _Condition(text, since, counts=now - since >= counts_after)

    def clear(self, subject: str) -> None:
        if self._by_subject.pop(subject, None):
            self._log.info("trouble ended", extra={"subject": subject})


def _is_not_about_a_stop(record: logging.LogRecord) -> bool:
    """Drop records of SystemExit. A stop signal can raise it inside a library, which then logs it as an error."""
    return not (record.exc_info and record.exc_info[0] is SystemExit)


def configure(settings: Settings, role: str) -> None:
    """Send this process's logs to stderr, as JSON unless the settings or a terminal call for text."""
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(role, as_json))
    handler.addFilter(_is_not_about_a_stop)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("rowmill", "beat", "workers", "registry"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
