"""Handing a step's rows to the subprocess that trains and runs models, and taking its results back."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec

from registry.db.spool import Spool
from registry.db.statements import comma_separated, literal, quoted
from registry.declarations.training import SPLIT_COLUMN
from registry.errors import RowmillError
from registry.files import writing
from registry.kinds.job import lineage
from registry.kinds.job.context import StepContext
from registry.kinds.job.learning.columns import ColumnTypes
from registry.learning import tasks
from registry.learning.artifacts import Files
from registry.learning.extra import require_training_libraries
from registry.learning.records import DataRecord
from registry.learning.specs import InputKind, Output
from registry.learning.tasks import Assignment, LearningTask, Limits, Progress, Result, RowFiles
from registry.runs import datasets
from registry.runs.steps import Dataset
from registry.subprocesses.child import Program, SubprocessFailed
from registry.subprocesses.pool import OneCall
from registry.subprocesses.temporary import temporary_folder
from registry.tables.workspace import Workspace

# How each column is read, or None for text.
Readings = Mapping[str, InputKind | None]

_HANDLER = "registry.learning.task_handler:build"
# The least memory that one value takes while a model trains: as it was read, and in the matrix of features.
_BYTES_FOR_A_VALUE = 16
# What libraries that are not written in Python print when they get no memory.
_OUT_OF_MEMORY_SIGNS = ("bad_alloc", "allocat", "failed to map", "can't start new thread", "thread creation failed")


def label_readings(outputs: Sequence[Output]) -> Readings:
    return {output.label: None if output.classes else "number" for output in outputs}


@dataclass(frozen=True)
class Selection:
    """Some of the rows of a step's input."""

    # The partition, or None for all rows.
    partition: str | None = None
    # Only rows in which none of these columns is NULL.
    labels: Sequence[str] = ()
    limit: int | None = None

    @property
    def sql(self) -> str:
        conditions = [f"{quoted(label)} IS NOT NULL" for label in self.labels]
        if self.partition:
            conditions.append(f"{SPLIT_COLUMN}::text = {literal(self.partition)}")
        return f"WHERE {' AND '.join(conditions) or 'true'} LIMIT {self.limit or 'ALL'}"

    def __str__(self) -> str:
        conditions = [f"{SPLIT_COLUMN} = '{self.partition}'"] if self.partition else []
        return " and ".join(conditions + [f"a value for {label}" for label in self.labels])


class Input:
    """A step's input, within one transaction."""

    def __init__(
        self, context: StepContext, space: Workspace, reference: str, rows: Dataset, paths: Iterator[Path]
    ) -> None:
        self._context, self._space, self._reference, self._paths = context, space, reference, paths
        self._rows = rows
        space.tx.allow_pauses()
        space.read_in_stored_order()
        self.staged = space.described(rows.table, rows.rows)
        self.types = ColumnTypes(space.tx, self.staged)
        self.is_split = SPLIT_COLUMN in self.staged.columns

    def _from(self, selection: Selection) -> str:
        self.staged.require_columns([*selection.labels, *([SPLIT_COLUMN] if selection.partition else [])])
        return f"FROM {self.staged.table} {selection.sql}"

    @property
    def split_key(self) -> list[str]:
        """The columns by which an earlier split step told these rows apart, if it did and they are still there."""
        job, ancestors = self._context.job, {self._reference.partition(".")[0]}
        for step in reversed(job.steps):
            if step.name in ancestors:
                if key := self._context.states[step.name].figures.get("split_key"):
                    return key if set(key) <= self.staged.columns.keys() else []
                ancestors |= step.input_steps()
        return []

    def count(self, selection: Selection) -> int:
        ((rows,),) = self._space.rows(f"SELECT count(*) FROM (SELECT {self._from(selection)}) q")
        return int(rows)

    @property
    def tables(self) -> list[str]:
        """The tables that the rows come from."""
        job, name = self._context.job, self._reference.partition(".")[0]
        return list(map(str, lineage.of_steps(self._space.tx, job, [step for step in job.steps if step.name == name])))

    @property
    def whole_digest(self) -> str | None:
        return datasets.digest(self._space.tx, self._rows)

    def record(self, selection: Selection, rows: RowFiles, *, digest: str | None = None) -> DataRecord:
        """Describe the rows that were written. A split sorts its rows, so their files give a digest at little cost."""
        digest = digest or (_digest_of_files(rows) if self.is_split else self.whole_digest)
        return DataRecord(rows.rows, selection.partition, digest, self.tables)

    def digest(self, selection: Selection, columns: Sequence[str]) -> str:
        """A digest of these columns of the rows, which does not depend on the order of the rows."""
        rows = f"SELECT {comma_separated(map(quoted, sorted(columns)))} {self._from(selection)}"
        total = "md5(concat(count(*), '/', sum(hashtextextended(_row::text, 0))))"
        return str(self._space.rows(f"SELECT {total} FROM ({rows}) _row")[0][0])

    def require_memory(self, selection: Selection, columns: int) -> None:
        """Refuse rows that cannot fit into memory, before any is read."""
        limit = self._context.settings.max_training_bytes
        row_bytes = columns * _BYTES_FOR_A_VALUE
        if self.staged.rows * row_bytes > limit and (needed := self.count(selection) * row_bytes) > limit:
            raise RowmillError(tasks.memory_refusal(needed, limit))

    def write(self, readings: Readings, selection: Selection, *, may_be_empty: bool = False) -> RowFiles:
        """Write these columns of the rows to files."""
        self.staged.require_columns(list(readings))
        floats = {name: sql for name, kind in readings.items() if (sql := self.types.as_float(name, kind))}
        texts = [name for name in readings if name not in floats]
        numbers = comma_separated(f"coalesce({sql}, 'NaN')" for sql in floats.values())
        array = comma_separated(f"{quoted(name)}::text" for name in texts)
        path, rows = next(self._paths), 0
        for suffix, values, options in (
            ("numbers", numbers, "FORMAT binary"),
            ("texts", array and f"to_json(ARRAY[{array}])", writing.JSON_LINES),
        ):
            with Path(f"{path}.{suffix}").open("wb") as file:
                if values:
                    rows = writing.copy(self._space.tx, f"SELECT {values} {self._from(selection)}", options, file)
        if not rows and not may_be_empty:
            raise RowmillError(f"{self._reference} has no row" + (f" with {selection}" if str(selection) else ""))
        return RowFiles(str(path), rows, list(floats), texts)


def _digest_of_files(rows: RowFiles) -> str:
    digest = hashlib.sha256()
    for suffix in "numbers", "texts":
        with Path(f"{rows.path}.{suffix}").open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:32]


class TaskRunner:
    """A step's temporary folder, and the subprocess that works in it."""

    def __init__(self, context: StepContext, folder: Path, *, trains: bool) -> None:
        self._context, self._folder = context, folder
        self._paths = (folder / f"rows_{number}" for number in count())
        for name in tasks.GIVEN, tasks.MADE:
            (folder / name).mkdir()
        settings = context.settings
        limits = Limits(
            settings.max_training_bytes,
            settings.max_artifact_bytes,
            settings.training_threads,
            settings.training_niceness,
        )
        options = msgspec.json.encode(Assignment(str(folder), limits, trains))
        # It imports its libraries while the rows are being written.
        self._subprocess = OneCall(Program(_HANDLER, options, limits.memory_bytes, on_progress=self._show))
        self._subprocess.await_start()

    def close(self) -> None:
        self._subprocess.close()

    @contextmanager
    def reading(self, reference: str, *, to_join: bool = False) -> Iterator[Input]:
        """Open the input. With `to_join`, its rows stay as they are until `joined` has added columns to them."""
        context = self._context
        with context.working() as space:
            self._rows = context.rows(reference)
            if to_join and not datasets.is_fixed(self._rows):
                self._rows = context.dataset(space, f"TABLE {self._rows.table}")
            yield Input(context, space, reference, self._rows, self._paths)

    def run(self, task: LearningTask, given: Files | None = None) -> Result:
        """Run a task within the limits of training and of the run. No transaction is open meanwhile."""
        context, settings = self._context, self._context.settings
        for name, data in (given or {}).items():
            (self._folder / tasks.GIVEN / name).write_bytes(data)
        try:
            finished = self._subprocess.call(
                msgspec.json.encode(task), settings.max_training_seconds, context.limiter.interruptible
            )
        except SubprocessFailed as failure:
            raise RowmillError(self._explain(failure)) from None
        return msgspec.json.decode(finished.result, type=Result)

    def _show(self, data: bytes) -> None:
        progress = msgspec.json.decode(data, type=Progress)
        if progress.is_logged:
            self._context.log(progress.text)
        self._context.show_progress(progress.text)

    def _explain(self, failure: SubprocessFailed) -> str:
        settings, lines = self._context.settings, failure.detail.strip().splitlines()
        if failure.kind == "timeout":
            return f"{failure}, which is the setting max_training_seconds"
        if failure.kind == "memory" or any(sign in failure.detail.lower() for sign in _OUT_OF_MEMORY_SIGNS):
            return tasks.memory_refusal(None, settings.max_training_bytes)
        for line in lines[-20:]:
            self._context.log(line)
        if failure.kind == "crash":
            return f"{failure}; it may need more memory than the machine or the setting max_training_bytes allows"
        return f"{failure}: {lines[-1]}" if lines else str(failure)

    def made(self) -> dict[str, bytes]:
        """The files of the artifact that the task made."""
        return {path.name: path.read_bytes() for path in (self._folder / tasks.MADE).iterdir()}

    def joined(self, space: Workspace, result: Result, *, numbered_as: str | None = None) -> Dataset:
        """Store the input's rows in their order, with the task's columns in place of any that have their names."""
        space.read_in_stored_order()
        staged = space.described(self._rows.table, self._rows.rows)
        # PostgreSQL cuts long names, so these are loaded under their positions.
        types = {f"_{position}": type_ for position, type_ in enumerate(["bigint", *result.added_columns.values()])}
        with (self._folder / tasks.ADDED_COLUMNS).open("rb") as file:
            added = space.load(Spool(types, file))
        columns = [f"own.{quoted(name)}" for name in staged.columns if name not in result.added_columns]
        if numbered_as and numbered_as not in staged.columns:
            columns.append(f"added._0 AS {numbered_as}")
        columns += [f"added._{position} AS {quoted(name)}" for position, name in enumerate(result.added_columns, 1)]
        return self._context.dataset(
            space,
            f"SELECT {comma_separated(columns)} FROM (SELECT *, row_number() OVER () AS _rowmill_row"
            f" FROM {staged.table}) own JOIN {added.table} added ON added._0 = own._rowmill_row ORDER BY added._0",
        )


@contextmanager
def opened(context: StepContext, *, trains: bool = False) -> Iterator[TaskRunner]:
    require_training_libraries()
    with temporary_folder() as folder, closing(TaskRunner(context, folder, trains=trains)) as runner:
        yield runner
