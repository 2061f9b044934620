# Written by `make client`; do not edit.
from typing import Any, Literal

import registry.declarations.follow
import registry.declarations.lookups
import registry.declarations.outputs
import registry.declarations.rollups
import registry.declarations.rules
import registry.declarations.training
import registry.declarations.transforms
import registry.declarations.triggers
import registry.declarations.workflows
import registry.kinds.job.declaration
import registry.kinds.job.steps.branch
import registry.kinds.job.steps.check
import registry.kinds.job.steps.dashboard
import registry.kinds.job.steps.email
import registry.kinds.job.steps.evaluate
import registry.kinds.job.steps.export_fine_tune
import registry.kinds.job.steps.fetch
import registry.kinds.job.steps.hubs
import registry.kinds.job.steps.javascript
import registry.kinds.job.steps.job
import registry.kinds.job.steps.keep
import registry.kinds.job.steps.merge
import registry.kinds.job.steps.new_rows
import registry.kinds.job.steps.package
import registry.kinds.job.steps.pipeline
import registry.kinds.job.steps.predict
import registry.kinds.job.steps.preprocessing
import registry.kinds.job.steps.python
import registry.kinds.job.steps.quality_gate
import registry.kinds.job.steps.query
import registry.kinds.job.steps.read
import registry.kinds.job.steps.refresh
import registry.kinds.job.steps.save
import registry.kinds.job.steps.saved
import registry.kinds.job.steps.split
import registry.kinds.job.steps.sql
import registry.kinds.job.steps.stop
import registry.kinds.job.steps.tables
import registry.kinds.job.steps.train
import registry.kinds.job.steps.validate
import registry.kinds.job.steps.wait
import registry.kinds.job.steps.webhook
import registry.kinds.job.steps.write
import registry.kinds.sql.declaration
import registry.kinds.sql.fields
from registry.errors import Invalid as Invalid

Advanced = registry.declarations.follow.Advanced
AllowedRange = registry.declarations.rules.AllowedRange

class ApplyPreprocessingStep(registry.kinds.job.steps.preprocessing.ApplyPreprocessing):
    type: Literal["apply_preprocessing"] = ...

class BranchStep(registry.kinds.job.steps.branch.Branch):
    type: Literal["branch"] = ...

Budget = registry.declarations.follow.Budget

class CheckStep(registry.kinds.job.steps.check.Check):
    type: Literal["check"] = ...

Cursor = registry.declarations.follow.CursorDeclaration

class DashboardStep(registry.kinds.job.steps.dashboard.Dashboard):
    type: Literal["dashboard"] = ...

Destination = registry.kinds.sql.fields.Destination
Distill = registry.declarations.transforms.DistillDeclaration

class EmailStep(registry.kinds.job.steps.email.Email):
    type: Literal["email"] = ...

class Enrichment(registry.declarations.follow.Declaration):
    kind: Literal["enrich"] = ...

class EvaluateStep(registry.kinds.job.steps.evaluate.Evaluate):
    type: Literal["evaluate"] = ...

class ExportFineTuneStep(registry.kinds.job.steps.export_fine_tune.ExportFineTune):
    type: Literal["export_fine_tune"] = ...

class FetchStep(registry.kinds.job.steps.fetch.Fetch):
    type: Literal["fetch"] = ...

class FineTuneStep(registry.kinds.job.steps.train.FineTune):
    type: Literal["fine_tune"] = ...

class FitPreprocessingStep(registry.kinds.job.steps.preprocessing.FitPreprocessing):
    type: Literal["fit_preprocessing"] = ...

class GroupKey(registry.declarations.rollups.GroupKeyDeclaration):
    as_: Any = ...

class HuggingfaceStep(registry.kinds.job.steps.hubs.HuggingFace):
    type: Literal["huggingface"] = ...

class Input(registry.declarations.transforms.InputDeclaration):
    as_: Any = ...

class JavascriptStep(registry.kinds.job.steps.javascript.JavaScript):
    type: Literal["javascript"] = ...

class Job(registry.kinds.job.declaration.Job):
    kind: Literal["job"] = ...

class JobStep(registry.kinds.job.steps.job.RunJob):
    type: Literal["job"] = ...

class KaggleStep(registry.kinds.job.steps.hubs.Kaggle):
    type: Literal["kaggle"] = ...

class KeepStep(registry.kinds.job.steps.keep.Keep):
    type: Literal["keep"] = ...

Lookup = registry.declarations.lookups.LookupDeclaration
Measure = registry.declarations.rollups.Measure
Members = registry.declarations.triggers.MemberChoice

class MergeStep(registry.kinds.job.steps.merge.Merge):
    type: Literal["merge"] = ...

class NewRowsStep(registry.kinds.job.steps.new_rows.NewRows):
    type: Literal["new_rows"] = ...

Output = registry.declarations.outputs.OutputDeclaration

class PackageStep(registry.kinds.job.steps.package.Package):
    type: Literal["package"] = ...

Panel = registry.kinds.job.steps.dashboard.Panel

class PipelineStep(registry.kinds.job.steps.pipeline.RunPipeline):
    type: Literal["pipeline"] = ...

class PredictStep(registry.kinds.job.steps.predict.Predict):
    type: Literal["predict"] = ...

class PythonStep(registry.kinds.job.steps.python.Python):
    type: Literal["python"] = ...

class QualityGateStep(registry.kinds.job.steps.quality_gate.QualityGate):
    type: Literal["quality_gate"] = ...

class QueryStep(registry.kinds.job.steps.query.RunQuery):
    type: Literal["query"] = ...

class ReadStep(registry.kinds.job.steps.read.ReadTable):
    type: Literal["read"] = ...

ReadyWhen = registry.declarations.triggers.ReadyWhen

class RefreshStep(registry.kinds.job.steps.refresh.Refresh):
    type: Literal["refresh"] = ...

class ReplacePartitionsStep(registry.kinds.job.steps.tables.ReplacePartitions):
    type: Literal["replace_partitions"] = ...

class Rollup(registry.declarations.follow.Declaration):
    kind: Literal["aggregate"] = ...

Rules = registry.declarations.rules.Rules
RunLimits = registry.declarations.workflows.RunLimits
RunTrigger = registry.declarations.triggers.RunTrigger

class SaveStep(registry.kinds.job.steps.save.Save):
    type: Literal["save"] = ...

Source = registry.kinds.sql.fields.Source
Split = registry.declarations.transforms.SplitDeclaration

class SplitStep(registry.kinds.job.steps.split.Split):
    type: Literal["split"] = ...

class SqlPipeline(registry.kinds.sql.declaration.SqlPipeline):
    kind: Literal["sql"] = ...

class SqlStep(registry.kinds.job.steps.sql.RunSql):
    type: Literal["sql"] = ...

Stage = registry.kinds.sql.fields.Stage

class StopStep(registry.kinds.job.steps.stop.Stop):
    type: Literal["stop"] = ...

class TrainStep(registry.kinds.job.steps.train.Train):
    type: Literal["train"] = ...

Transform = registry.declarations.transforms.TransformDeclaration

class Treatment(registry.declarations.training.Treatment):
    as_: Any = ...

Trigger = registry.declarations.triggers.FollowTrigger

class UpsertStep(registry.kinds.job.steps.tables.Upsert):
    type: Literal["upsert"] = ...

class UseModelStep(registry.kinds.job.steps.saved.UseModel):
    type: Literal["use_model"] = ...

class UsePreprocessingStep(registry.kinds.job.steps.saved.UsePreprocessing):
    type: Literal["use_preprocessing"] = ...

class ValidateStep(registry.kinds.job.steps.validate.Validate):
    type: Literal["validate"] = ...

class WaitStep(registry.kinds.job.steps.wait.WaitStep):
    type: Literal["wait"] = ...

class WebhookStep(registry.kinds.job.steps.webhook.Webhook):
    type: Literal["webhook"] = ...

class WriteStep(registry.kinds.job.steps.write.WriteOut):
    type: Literal["write"] = ...
