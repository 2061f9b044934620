"""Structured logs: an event and its fields. Neither ever holds a secret or anything of a row."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime

from registry.settings.model import Settings

_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "asctime", "data", "color_message"}


class _Formatter(logging.Formatter):
    def __init__(self, role: str, as_json: bool) -> None:
        super().__init__()
        self._role = role
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {name: value for name, value in record.__dict__.items() if name not in _STANDARD}
        if record.exc_info and record.exc_info[0]:
            # Where it happened, but not its message, which may quote a row.
            fields["exception"] = record.exc_info[0].__name__
            fields["traceback"] = "".join(traceback.format_tb(record.exc_info[2]))
        head = {"time": time, "level": record.levelname.lower(), "role": self._role, "pid": record.process}
        if self._as_json:
            return json.dumps(head | {"event": record.getMessage()} | fields, default=str)
        details = "".join(f" {name}={json.dumps(value, default=str)}" for name, value in fields.items())
        return f"{time[11:19]} {record.levelname.lower():7} {self._role}: {record.getMessage()}{details}"


class Trouble:
    """What keeps a process from making progress. Each trouble is logged once when it begins and once when it ends."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._by_subject: dict[str, str] = {}

    @property
    def current(self) -> str | None:
        return "; ".join(dict.fromkeys(list(self._by_subject.values()))) or None

    def note(self, subject: str, text: str) -> None:
        if subject not in self._by_subject:
            self._log.warning("trouble began", extra={"subject": subject, "trouble": text})
        self._by_subject[subject] = text

    def clear(self, subject: str) -> None:
        if self._by_subject.pop(subject, None):
            self._log.info("trouble ended", extra={"subject": subject})


def configure(settings: Settings, role: str) -> None:
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(role, as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("rowmill", "beat", "workers", "registry"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
