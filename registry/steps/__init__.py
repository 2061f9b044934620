"""The kinds of a job's steps. Each module holds one's declaration and what it does."""

from registry.steps.branch import Branch
from registry.steps.check import Check
from registry.steps.dashboard import Dashboard
from registry.steps.email import Email
from registry.steps.fetch import Fetch
from registry.steps.job import RunJob
from registry.steps.merge import Merge
from registry.steps.new_rows import NewRows
from registry.steps.pipeline import RunPipeline
from registry.steps.python import Python
from registry.steps.query import RunQuery
from registry.steps.read import Read
from registry.steps.refresh import Refresh
from registry.steps.save import Save
from registry.steps.sql import RunSql
from registry.steps.step import Step
from registry.steps.stop import Stop
from registry.steps.tables import ReplacePartitions, Upsert
from registry.steps.validate import Validate
from registry.steps.wait import Wait
from registry.steps.webhook import Webhook
from registry.steps.write import WriteOut

KINDS: dict[str, type[Step]] = {
    "pipeline": RunPipeline,
    "job": RunJob,
    "sql": RunSql,
    "read": Read,
    "fetch": Fetch,
    "refresh": Refresh,
    "new_rows": NewRows,
    "query": RunQuery,
    "python": Python,
    "upsert": Upsert,
    "replace_partitions": ReplacePartitions,
    "validate": Validate,
    "check": Check,
    "branch": Branch,
    "merge": Merge,
    "stop": Stop,
    "wait": Wait,
    "dashboard": Dashboard,
    "email": Email,
    "webhook": Webhook,
    "save": Save,
    "write": WriteOut,
}
