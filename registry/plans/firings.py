"""When a schedule fires next."""

from datetime import datetime

from registry.languages import cron
from registry.languages.cron import Schedule


def next_firing(schedule: Schedule | None, after: datetime) -> datetime | None:
    return cron.next_firing(schedule.cron, schedule.timezone, after) if schedule else None


def upcoming(schedule: Schedule | None, after: datetime, count: int) -> list[datetime]:
    """The next `count` firings after a moment."""
    firing = next_firing(schedule, after) if count else None
    return [firing, *upcoming(schedule, firing, count - 1)] if firing else []
