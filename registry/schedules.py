"""Firing the pipelines that run on a schedule."""

from collections import defaultdict
from datetime import datetime

from registry import cron, pipelines
from registry.database import Transaction
from registry.planning.plan import Schedule
from registry.sql import Statements
from registry.workflows import runs

sql = Statements(__file__)


def next_firing(schedule: Schedule | None, after: datetime) -> datetime | None:
    return cron.next_firing(schedule.cron, schedule.timezone, after) if schedule else None


def upcoming(schedule: Schedule | None, after: datetime, count: int) -> list[datetime]:
    firing = next_firing(schedule, after) if count else None
    return [firing, *upcoming(schedule, firing, count - 1)] if firing else []


def fire_due(tx: Transaction) -> None:
    together: defaultdict[tuple[Schedule, datetime], list[int]] = defaultdict(list)
    for pipeline_id, schedule, now, is_workflow in tx.tuples(sql("due")):
        if is_workflow and (pipeline := pipelines.by_id(tx, pipeline_id)):
            runs.trigger(tx, pipeline, "schedule", "schedule")
        together[Schedule(**schedule), now].append(pipeline_id)
    for (schedule, now), ids in together.items():
        tx.run(sql("fire"), ids=ids, next=next_firing(schedule, now))
