"""The table `written_columns`, which lists the source's columns that a started pipeline may write back to."""

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements
from registry.errors import Invalid, Problem
from registry.plans import grains
from registry.queue import write_backs
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


def claim(tx: Transaction, pipeline: Pipeline, *, adopt: bool) -> None:
    """Record the plan's columns as the pipeline's, and release any others. Raises Invalid.

    A column that holds other data must be adopted. Adopting a target or another column earlier does not cover it.
    """
    plan = pipeline.deployed
    source, names = TableName.parse(plan.source), [column.column for column in plan.write_back]
    tx.run(sql("release_others"), id=pipeline.id, source=plan.source, names=names)
    if not names:
        write_backs.purge(tx, pipeline.id)
        return
    writers = dict(tx.tuples(sql("held"), source=plan.source))
    for position, column in enumerate(plan.write_back):
        name, at = column.column, ("write_back", position)
        if writers.get(name) == pipeline.name:
            continue
        if name in writers:
            raise Invalid([Problem(at, f"the pipeline {writers[name]} already writes {name!r} of {source}")])
        pieces = {"same_row": grains.same_row(plan), "is_other": write_backs.holds_other_data(column)}
        with tx.reading_whole_tables():
            is_taken = not adopt and tx.value(sql("has_other_data", source=plan.source, target=plan.target, **pieces))
        if is_taken:
            fault = (
                f"the column {name!r} of {source} holds data that Rowmill did not write; --adopt lets it overwrite that"
            )
            raise Invalid([Problem(at, fault)])
        tx.run(sql("record"), source=plan.source, name=name, id=pipeline.id)
