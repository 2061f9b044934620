"""Days as people write them. A spelling that could mean two days is refused."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from registry.errors import RowmillError

_SPELLINGS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %m %Y", "%m %d %Y")
_RELATIVE = {"today": 0, "yesterday": 1}


def parse_day(text: str) -> date:
    plain = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", " ".join(re.split(r"[-/.,\s]+", text.strip().lower())))
    if plain in _RELATIVE:
        return datetime.now(UTC).date() - timedelta(days=_RELATIVE[plain])
    days = set()
    for spelling in _SPELLINGS:
        with suppress(ValueError):
            days.add(datetime.strptime(plain, spelling).replace(tzinfo=UTC).date())
    if len(days) > 1:
        raise RowmillError(f"{text!r} could be {min(days)} or {max(days)}; write it as one of these")
    if not days:
        raise RowmillError(f"{text!r} is not a day; a window is whole UTC days, written like 2025-01-31")
    return days.pop()
