"""Every place in which a row leaves a trace, and what removes that trace.

A feature that stores anything of a row adds a function to `ERASERS` and, unless it deletes by age anyway, to
`EXPIRERS`. It also lists its table in docs/privacy.md, which a test compares with the schema.
"""

from collections.abc import Callable
from datetime import timedelta

from registry.db.database import Transaction
from registry.erasure import messages, queue_rows, rollups, students
from registry.erasure.former_plans import Follower
from registry.erasure.reach import Reached
from registry.erasure.report import Erased
from registry.state.pipelines import Pipeline

# `erase` calls these for each pipeline that follows a table and that the row has reached. They run in the transaction
# that has deleted the row's results, so `Reached.grains` is set. Stored answers are erased after them.
ERASERS: list[Callable[[Transaction, Reached, Erased], None]] = [
    queue_rows.erase_batched,
    queue_rows.erase_vectors,
    queue_rows.erase_entries,
    queue_rows.erase_logged,
    rollups.erase_history,
    students.erase,
    messages.erase_errors,
]

# `erase` calls these for each SQL pipeline and job that the row has reached.
RUN_ERASERS: list[Callable[[Transaction, Pipeline, Erased], None]] = [messages.erase_of_runs]

# Beat calls these twice a day for each pipeline that follows a table, with the age at which a deleted row's data goes.
# `source_rows.present` tells which rows still exist.
EXPIRERS: list[Callable[[Transaction, Follower, timedelta], None]] = [queue_rows.expire, students.expire]
