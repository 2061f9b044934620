"""The kind sql: pipelines that build tables from a graph of SELECTs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from registry.db.database import Database, Transaction
from registry.db.names import TableName
from registry.errors import Invalid, Problem
from registry.kinds.kind import Dataflow, DeployOptions, Impact
from registry.kinds.outlines import Sample, Sketch
from registry.kinds.run_host import RunHost
from registry.kinds.run_kind import CheckedWorkflow, Problems, RunKind
from registry.kinds.sql import checks, files, graphs, nodes, previews, removals, running
from registry.kinds.sql.declaration import SqlPipeline
from registry.runs import runs
from registry.runs.leased_run import LeasedRun, RunOutcome
from registry.state.pipelines import Pipeline


class SqlKind(RunKind[SqlPipeline]):
    """A pipeline whose runs publish all of its tables in one transaction. Each new version runs once by itself."""

    declaration_type = SqlPipeline
    has_samples = True

    def inline_files(self, folder: Path, written: Any) -> Any:
        return files.inline(folder, written)

    def dataflow(self, declaration: SqlPipeline) -> Dataflow:
        try:
            graph = graphs.outline(declaration)
        except Invalid:
            return Dataflow()  # Deploying reports these problems.
        return Dataflow(graph.reads, [write.table for write in graph.writes])

    def sketch(self, db: Database, declaration: SqlPipeline) -> Sketch:
        return previews.sketch(db, declaration)

    def sample(
        self, db: Database, name: str, declaration: SqlPipeline, only: str | None, values: Mapping[str, str]
    ) -> list[Sample]:
        return previews.sample(db, name, declaration, only, values)

    def impact(
        self,
        db: Database,
        stored: Pipeline,
        declaration: SqlPipeline,
        *,
        is_changed: bool,
        changing_feeders: Sequence[str],
    ) -> Impact:
        impact = super().impact(db, stored, declaration, is_changed=is_changed, changing_feeders=changing_feeders)
        if not is_changed:
            return impact
        impact.notes.append("it runs when it is deployed, if it is enabled")
        for removal in removals.find(db, declaration, {}):
            if removal.rows is None:
                impact.notes.append(removal.problem().message)
            else:
                impact.removed += removal.rows
        return impact

    def unconfirmed_removals(self, db: Database, declaration: SqlPipeline, values: Mapping[str, str]) -> list[Problem]:
        return [removal.problem() for removal in removals.find(db, declaration, values)]

    def check(
        self, db: Database, tx: Transaction, declaration: SqlPipeline, options: DeployOptions, problems: Problems
    ) -> CheckedWorkflow:
        return checks.check(db, tx, declaration, options, problems)

    def sources_of(self, tx: Transaction, declaration: SqlPipeline, table: TableName) -> list[TableName]:
        graph = graphs.outline(declaration)
        writers = [node.name for node in graph.nodes if node.write and node.write.table.name == table.name]
        return graph.up_to(writers).reads if writers else graph.reads

    def queue_first_run(self, tx: Transaction, actor: str, pipeline: Pipeline, values: Mapping[str, str]) -> list[str]:
        """Queue one run for each change to what the pipeline builds, once it is both deployed and enabled."""
        if not (pipeline.workflow and pipeline.enabled) or runs.has_run(tx, pipeline):
            return []
        given = {name: value for name, value in values.items() if name in pipeline.workflow.parameters}
        if missing := [name for name in pipeline.workflow.parameters if name not in given]:
            return [
                f"it has had no first run, for want of run.{missing[0]}; `rowmill run {pipeline.name} --set"
                f" {missing[0]}=VALUE` starts one"
            ]
        run_id = runs.queue(tx, pipeline, "deploy", actor, given)
        return [f"run {run_id} is queued"] if run_id else []

    def dry_run_parameters(self, written: Any) -> dict[str, str | None]:
        return dict.fromkeys(self.parse(written).run_names)

    def tables_to_run(self, db: Database, written: Any, names: Sequence[str]) -> list[str]:
        graph = graphs.outline(self.parse(written), db.settings.connections)
        return list(dict.fromkeys(nodes.named(graph.nodes, name).name for name in names))

    def committed_outcome(self, leased_run: LeasedRun) -> RunOutcome | None:
        published = leased_run.run.published
        return None if published is None else running.record_published(leased_run, published)

    def run(self, leased_run: LeasedRun, declaration: SqlPipeline, host: RunHost) -> RunOutcome:
        return running.run_sql_pipeline(leased_run, declaration)
