"""Keep rows as the next numbered version of a dataset, and pass them on."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from registry.db.catalog import Catalog
from registry.db.database import Transaction
from registry.declarations.workflows import Word
from registry.errors import RowmillError
from registry.kinds.job import lineage
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import RowsStep
from registry.runs import dataset_versions, datasets
from registry.runs.steps import Dataset
from registry.settings.model import Settings
from registry.values import Whole


class Keep(RowsStep):
    dataset: Word
    # How many of the newest versions stay. Pinned versions stay too.
    versions: Annotated[Whole, Field(ge=1, le=1000)] = 10

    gives_rows: ClassVar = True
    figures: ClassVar = ("version", "is_new")

    def partial_input_fault(self, new_rows_key: Sequence[str]) -> str | None:
        return "a version would lack the earlier rows; keep the rows of an upsert step, which are the whole table"

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        if others := [keeper for keeper in dataset_versions.keepers(tx, self.dataset) if keeper != job]:
            raise RowmillError(f"the dataset {self.dataset} is already kept by the job {others[0]}")

    def run(self, context: StepContext) -> None:
        data = context.rows(self.input)
        with context.working() as space:
            if not datasets.is_fixed(data):
                data = context.dataset(space, f"TABLE {data.table}")
            data = Dataset(data.table, data.rows, datasets.digest(space.tx, data))
        with context.leased_run.transaction() as tx:
            named = lineage.of_steps(tx, context.job, [self])
            sources = [facts.table for table in named if (facts := Catalog(tx).facts(table))]
            kept, is_new = dataset_versions.add(tx, context.run, self.dataset, data, sources)
            context.log(f"{'kept as' if is_new else 'the same rows as'} {kept.name}@{kept.version}")
            if removed := dataset_versions.remove_old(tx, self.dataset, self.versions):
                context.log(f"removed the old versions {', '.join(map(str, removed))}")
            context.done(
                tx, data=kept.data, version=kept.version, is_new=is_new, rows_written=kept.rows if is_new else 0
            )
