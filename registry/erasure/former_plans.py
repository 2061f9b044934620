"""The table `former_plans`: the plans of deleted pipelines and of tried drafts, whose answers and targets remain."""

from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import structs

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans.plan import Plan
from registry.state import pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


class Follower(NamedTuple):
    """A pipeline that follows a table, or that once did."""

    # For a former pipeline this is a stand-in with its name and its plan. Its id is in no table.
    pipeline: Pipeline
    is_former: bool
    # False for a draft, whose target may be somebody else's table.
    has_written: bool

    @property
    def plan(self) -> Plan:
        return self.pipeline.deployed


def record(tx: Transaction, name: str, plan: Plan, *, has_written: bool) -> None:
    tx.run(sql("record"), name=name, target=plan.target, plan=as_json(plan), has_written=has_written)


def followers(tx: Transaction) -> list[Follower]:
    """Return the deployed pipelines, and then the former ones whose targets no pipeline has taken over."""
    found = [Follower(each, False, each.started_at is not None) for each in pipelines.every(tx) if each.plan]
    for name, text, has_written in tx.tuples(sql("every")):
        # A plan in the format of another release is passed over. Its answers then count as those of no pipeline.
        with suppress(msgspec.ValidationError):
            stand_in = structs.replace(pipelines.unsaved(tx, name), plan=msgspec.json.decode(text, type=Plan))
            found.append(Follower(stand_in, True, has_written))
    return found


def expire(tx: Transaction) -> None:
    """Forget the plans that have left nothing behind."""
    tx.run(sql("expire"))
