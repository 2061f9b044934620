"""The types of a job's steps. Each module declares a type's fields and does its work.

To add a type, write a module with a subclass of `Step`, as `stop.py` does, and list the class in STEP_TYPES.
"""

from registry.kinds.job.step import Step
from registry.kinds.job.steps.branch import Branch
from registry.kinds.job.steps.check import Check
from registry.kinds.job.steps.dashboard import Dashboard
from registry.kinds.job.steps.email import Email
from registry.kinds.job.steps.evaluate import Evaluate
from registry.kinds.job.steps.export_fine_tune import ExportFineTune
from registry.kinds.job.steps.fetch import Fetch
from registry.kinds.job.steps.hubs import HuggingFace, Kaggle
from registry.kinds.job.steps.javascript import JavaScript
from registry.kinds.job.steps.job import RunJob
from registry.kinds.job.steps.keep import Keep
from registry.kinds.job.steps.merge import Merge
from registry.kinds.job.steps.new_rows import NewRows
from registry.kinds.job.steps.package import Package
from registry.kinds.job.steps.pipeline import RunPipeline
from registry.kinds.job.steps.predict import Predict
from registry.kinds.job.steps.preprocessing import ApplyPreprocessing, FitPreprocessing
from registry.kinds.job.steps.python import Python
from registry.kinds.job.steps.quality_gate import QualityGate
from registry.kinds.job.steps.query import RunQuery
from registry.kinds.job.steps.read import ReadTable
from registry.kinds.job.steps.refresh import Refresh
from registry.kinds.job.steps.save import Save
from registry.kinds.job.steps.saved import UseModel, UsePreprocessing
from registry.kinds.job.steps.split import Split
from registry.kinds.job.steps.sql import RunSql
from registry.kinds.job.steps.stop import Stop
from registry.kinds.job.steps.tables import ReplacePartitions, Upsert
from registry.kinds.job.steps.train import FineTune, Train
from registry.kinds.job.steps.validate import Validate
from registry.kinds.job.steps.wait import WaitStep
from registry.kinds.job.steps.webhook import Webhook
from registry.kinds.job.steps.write import WriteOut

STEP_TYPES: dict[str, type[Step]] = {
    "pipeline": RunPipeline,
    "job": RunJob,
    "sql": RunSql,
    "read": ReadTable,
    "fetch": Fetch,
    "kaggle": Kaggle,
    "huggingface": HuggingFace,
    "refresh": Refresh,
    "new_rows": NewRows,
    "query": RunQuery,
    "python": Python,
    "javascript": JavaScript,
    "upsert": Upsert,
    "replace_partitions": ReplacePartitions,
    "keep": Keep,
    "validate": Validate,
    "check": Check,
    "branch": Branch,
    "merge": Merge,
    "stop": Stop,
    "wait": WaitStep,
    "dashboard": Dashboard,
    "email": Email,
    "webhook": Webhook,
    "save": Save,
    "package": Package,
    "export_fine_tune": ExportFineTune,
    "write": WriteOut,
    "split": Split,
    "fit_preprocessing": FitPreprocessing,
    "apply_preprocessing": ApplyPreprocessing,
    "use_preprocessing": UsePreprocessing,
    "train": Train,
    "fine_tune": FineTune,
    "use_model": UseModel,
    "evaluate": Evaluate,
    "quality_gate": QualityGate,
    "predict": Predict,
}
