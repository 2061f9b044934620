"""The kinds enrich and aggregate: pipelines that follow the rows of a source."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from registry.capture.triggers import PipelineTriggers
from registry.db.catalog import Catalog
from registry.db.database import Database, Transaction
from registry.db.names import TableName
from registry.db.statements import as_json
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem
from registry.kinds.follow import deploying, impact, outlining, prompt_files, served_models
from registry.kinds.kind import Dataflow, Deployed, DeployOptions, Impact, Kind, Severity
from registry.kinds.outlines import Sketch
from registry.settings.model import Settings
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.registered import declared_transform, transform_of


class FollowKind(Kind[Declaration]):
    """A pipeline that is compiled to a plan, and keeps one target current as its source changes.

    The plan's transform does the work, so this kind has no runs.
    """

    declaration_type = Declaration
    has_estimate = True

    def inline_files(self, folder: Path, written: Any) -> Any:
        return prompt_files.inline(folder, written)

    def provider_problems(self, settings: Settings, declaration: Declaration) -> list[Problem]:
        return declared_transform(declaration).declared_provider_problems(settings, declaration)

    def dataflow(self, declaration: Declaration) -> Dataflow:
        expressions = as_json(declaration.as_written() | {"source": None, "target": None, "description": None})
        source = TableName.parse(declaration.source_name or declaration.target)
        reads = [source, *map(TableName.parse, declaration.looked_up_tables)]
        children = [TableName.parse(output.table) for output in declaration.transform.outputs if output.table]
        return Dataflow(reads, [self.target(declaration), *children], expressions.lower())

    def target(self, declaration: Declaration) -> TableName:
        return TableName.parse(declaration.target)

    def resolve_target(self, tx: Transaction, declaration: Declaration) -> TableName:
        # A draft's tables need not exist yet. A new target is created beside its source.
        catalog, target = Catalog(tx), self.target(declaration)
        if existing := catalog.table(target):
            target = existing.name
        else:
            source = catalog.table(TableName.parse(declaration.source_name)) if declaration.source_name else None
            target = TableName(target.schema or (source.name.schema if source else "public"), target.name)
        deploying.require_free(tx, target, declaration.name)
        return target

    def sketch(self, db: Database, declaration: Declaration) -> Sketch:
        return outlining.sketch(db, declaration)

    def deploy_problems(self, db: Database, declaration: Declaration) -> list[Problem]:
        return outlining.problems(db, declaration)

    def impact(
        self,
        db: Database,
        stored: Pipeline,
        declaration: Declaration,
        *,
        is_changed: bool,
        changing_feeders: Sequence[str],
    ) -> Impact:
        if stored.started_at and not is_changed:
            return Impact()
        return impact.of_declaration(db, stored, declaration, changing_feeders)

    def deploy(
        self, db: Database, tx: Transaction, pipeline: Pipeline, generation: int, options: DeployOptions
    ) -> Deployed:
        deployed, compiled = deploying.deploy_version(
            tx, db.settings, pipeline, generation, allow_delete=options.allow_delete
        )
        if deployed.started_at:
            deployed = deploying.claim_new_copies(tx, pipeline, deployed, adopt=options.adopt)
        return Deployed(
            deployed,
            advice=compiled.advice,
            consequences=served_models.notes(tx, pipeline, deployed) + deploying.stale_note(pipeline, deployed),
            altered_target=compiled.has_ddl,
        )

    def prepare_start(self, tx: Transaction, settings: Settings, pipeline: Pipeline, *, adopt: bool) -> Pipeline:
        transform_of(pipeline.deployed).require_price(settings)
        return self.claim_target(tx, pipeline, adopt=adopt)

    def claim_target(self, tx: Transaction, pipeline: Pipeline, *, adopt: bool) -> Pipeline:
        return deploying.claim_target(tx, pipeline, adopt=adopt)

    def start_notes(self, settings: Settings, pipeline: Pipeline) -> list[str]:
        return transform_of(pipeline.deployed).settings_advice(settings)

    def examine(self, tx: Transaction, settings: Settings, pipeline: Pipeline) -> Iterator[tuple[Severity, str]]:
        declaration = self.parse(pipelines.version(tx, pipeline, pipeline.generation))
        try:
            compiled = deploying.compile_checked(tx, settings, declaration, pipeline.plan)
            transform_of(compiled.plan).require_price(settings)
        except Invalid as invalid:
            yield from (("error", str(problem)) for problem in invalid.problems)
            return
        if compiled.has_ddl:
            yield "error", f"its target, or a column of it, is gone; `rowmill enable {pipeline.name}` makes it again"
        if pipeline.started_at and not PipelineTriggers(tx, pipeline.id, compiled.plan).is_intact():
            yield (
                "error",
                "its triggers are missing or switched off; a running fleet installs them and compares every row",
            )
        yield from (
            ("warning", advice) for advice in compiled.advice + transform_of(compiled.plan).settings_advice(settings)
        )
