"""Assign each row to train, validation or test, so that later rows move no earlier row to another partition."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from registry.db.catalog import Catalog
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.declarations.texts import Column, Columns
from registry.declarations.training import PARTITIONS, SPLIT_COLUMN, Seed
from registry.errors import RowmillError, counted
from registry.kinds.job import lineage
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import RowsStep
from registry.runs import memories
from registry.runs.steps import Dataset
from registry.tables.workspace import Staged, Workspace
from registry.values import Real

sql = Statements(__file__)


_Part = Annotated[Real, Field(ge=0, lt=1)]


class Split(RowsStep):
    test: _Part = 0.2
    validation: _Part = 0
    seed: Seed = 0
    # What tells a row from the others. By default the primary key of the table that the rows come from.
    key: Columns = Field(default_factory=list)
    # Each value of these columns gets the declared shares.
    stratify: Columns = Field(default_factory=list)
    # Rows that agree in these columns stay together.
    group: Columns = Field(default_factory=list)
    # The latest rows are held out. With `rolling`, every run finds the boundaries anew, which moves rows.
    time: Column | None = None
    rolling: bool = False

    gives_rows: ClassVar = True
    figures: ClassVar = tuple(f"{partition}_rows" for partition in PARTITIONS)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.test + self.validation >= 1:
            raise ValueError("leaves no rows to train on; test and validation must add up to less than 1")
        if self.time and (self.stratify or self.group):
            raise ValueError("splits by time, so it takes neither stratify nor group")
        if self.rolling and not self.time:
            raise ValueError("takes rolling only with time")
        return self

    def gives_only_input_rows(self) -> bool:
        return True

    def run(self, context: StepContext) -> None:
        with context.working() as space:
            staged = context.staged(space, self.input)
            columns = [name for name in staged.columns if name != SPLIT_COLUMN]
            key = self.key or self._inherited_key(context, space, staged)
            staged.require_columns([*key, *self.stratify, *self.group, *filter(None, [self.time])])
            if not (key or self.group or self.time):
                context.log("its rows have no key, so a row that is edited may change its partition; set key")
            unit = self.group or key or columns
            basis = self.test, self.validation, self.seed, self.stratify, self.time or unit
            memory = context.load_memory(*basis)
            hashed = sql.script("hash", seed=literal(f"{self.seed}:"), unit=_of_row(unit))
            joined = ""
            remembered: dict[str, object] = {}
            if self.time:
                partition, remembered = self._by_time(context, space, staged, memory.get("boundaries"))
            elif self.stratify:
                assigned = self._stratified(context, space, staged, hashed, memory.get("data"))
                partition = "assigned.partition"
                joined = f"JOIN {assigned.table} assigned ON assigned.unit = {hashed}::uuid"
                remembered = {"data": assigned}
            else:
                partition = sql.script("by_chance", hash=hashed, **self._shares)
            # Training depends on the order of the rows, and a table's own order changes with every update.
            order = _of_row(key) if key else sql.script("hash", seed="''", unit=_of_row(columns))
            selected = f"{_of_row(columns)}, {partition} AS {SPLIT_COLUMN}"
            query = f"SELECT {selected} FROM {staged.table} s {joined} ORDER BY {order}"
            data = context.dataset(space, query)
            counts = dict(space.rows(f"SELECT {SPLIT_COLUMN}, count(*) FROM {data.table} GROUP BY 1"))
            context.log(", ".join(f"{name}: {counted(counts.get(name, 0))}" for name in PARTITIONS))
            figures = {f"{name}_rows": counts.get(name, 0) for name in PARTITIONS}
            context.done(space.tx, data=data, memory=remembered, split_key=key, **figures)
            # A model may be trained on these rows and approved although the run fails later.
            memories.store(space.tx, context.run.pipeline_id, context.run.id, self.name)

    @property
    def _shares(self) -> dict[str, str]:
        return {"test": repr(self.test), "validation": repr(self.validation)}

    def _inherited_key(self, context: StepContext, space: Workspace, staged: Staged) -> list[str]:
        """The key of the one table that the rows come from, or else a column `id`, or else nothing."""
        tables = [Catalog(space.tx).table(name) for name in lineage.of_steps(space.tx, context.job, [self])]
        keys = [index.columns for index in tables[0].indexes if index.unique] if len(tables) == 1 and tables[0] else []
        return next((key for key in (*keys, ["id"]) if set(key) <= staged.columns.keys()), [])

    def _stratified(
        self, context: StepContext, space: Workspace, staged: Staged, hashed: str, earlier: Dataset | None
    ) -> Dataset:
        """Give each row's or group's partition, by its hash. Exact shares are stable only if they are remembered."""
        nothing = "(SELECT NULL::uuid AS unit, NULL::text AS partition WHERE false)"
        query = sql.script(
            "stratified",
            hash=hashed,
            stratum=_of_row(self.stratify),
            table=staged.table,
            earlier=earlier.table if earlier else nothing,
            **self._shares,
        )
        return context.dataset(space, query)

    def _by_time(
        self, context: StepContext, space: Workspace, staged: Staged, boundaries: list[str] | None
    ) -> tuple[str, dict[str, object]]:
        """Return SQL for a row's partition, and the memory: the last times of train and of validation."""
        time = f"s.{quoted(self.time or '')}"
        ((found, nulls),) = space.rows(sql.script("boundaries", time=time, table=staged.table, **self._shares))
        if nulls:
            raise RowmillError(f"{self.time} is NULL in {counted(nulls)}, and a split by time needs it in every row")
        if boundaries and not self.rolling:
            context.log("it keeps the boundaries of its first run; rolling: true or --full-refresh moves them")
        else:
            boundaries = found
        if not boundaries:
            return "'train'::text", {}
        train, validation = map(literal, boundaries)
        return sql.script("by_time", time=time, train=train, validation=validation), {"boundaries": boundaries}


def _of_row(columns: list[str]) -> str:
    return comma_separated(f"s.{quoted(column)}" for column in columns)
