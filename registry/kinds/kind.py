"""The interface of a kind of pipeline. Its methods are in the order in which a declaration meets them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

from registry.db.database import Database, Transaction
from registry.db.names import TableName
from registry.errors import Invalid, Problem
from registry.kinds.outlines import Sample, Sketch
from registry.languages.cron import Schedule
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.estimates.prices import Price

Severity = Literal["warning", "error"]


class AnyTrigger(Protocol):
    @property
    def schedule(self) -> Schedule | None: ...


class AnyDeclaration(Protocol):
    """What the declarations of all kinds have in common."""

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str: ...

    @property
    def trigger(self) -> AnyTrigger: ...

    @classmethod
    def parse(cls, data: object) -> Self: ...

    def as_written(self) -> dict[str, Any]: ...

    def missing_fields(self) -> list[Problem]:
        """Return what keeps a draft from being deployed, as far as that is known without a database."""


@dataclass(frozen=True)
class Dataflow:
    """The tables that a declaration reads and writes, as far as they are known without a database."""

    # The tables that must exist before the declaration is deployed.
    reads: list[TableName] = field(default_factory=list)
    writes: list[TableName] = field(default_factory=list)
    # Lower-case text that may name, before a dot, the target of another pipeline with the same `reads`.
    expressions: str = ""


@dataclass
class Impact:
    """What deploying a declaration would do to its tables. `PipelineDiff` describes the fields."""

    added: Price = field(default_factory=Price)
    stale: Price = field(default_factory=Price)
    removed: int = 0
    new_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DeployOptions:
    # Take over tables that Rowmill did not create.
    adopt: bool = False
    # Go on even if rows that were paid for or kept are removed.
    allow_delete: bool = False
    # Create missing tables now rather than in the first run, because a later declaration of the same apply reads them.
    create_tables: bool = False


@dataclass(frozen=True)
class Deployed:
    """A pipeline after deployment, and what to tell the user."""

    pipeline: Pipeline
    # Shown whenever the version is applied or enabled.
    notes: list[str] = field(default_factory=list)
    # Shown only when the version is new or is being enabled.
    advice: list[str] = field(default_factory=list)
    # What the edit means for rows that are already written. Shown when the version is applied.
    consequences: list[str] = field(default_factory=list)
    # Whether the target was created or altered. An unchanged version may do that, to replace a dropped column.
    altered_target: bool = False


D = TypeVar("D", bound=AnyDeclaration)


class Kind(ABC, Generic[D]):
    """How one kind of pipeline is parsed, ordered, saved, previewed, deployed, started and examined.

    A kind holds no state. Locks on the registry and audit entries are left to the operations that call it.
    """

    declaration_type: type[D]
    # Whether deploying needs the tables that the declaration reads to exist.
    deploys_against_inputs = True
    # Whether `estimate` can price its first load.
    has_estimate = False
    # Whether its preview is what `sample` returns.
    has_samples = False

    # Parsing

    def inline_files(self, folder: Path, written: Any) -> Any:
        """Replace the paths in an unparsed declaration with the texts of those files. Raises Invalid."""
        return written

    def parse(self, written: Any) -> D:
        """Parse a declaration, which may be an incomplete draft. Raises Invalid."""
        return self.declaration_type.parse(written)

    def provider_problems(self, settings: Settings, declaration: D) -> list[Problem]:
        """Return what a model's provider would reject in a complete declaration. This needs no database."""
        return []

    # Ordering the declarations of one apply

    def dataflow(self, declaration: D) -> Dataflow:
        return Dataflow()

    def required_pipelines(self, declaration: D) -> list[str]:
        """Return the pipelines that the declaration names, which must be deployed before it."""
        return []

    def target(self, declaration: D) -> TableName | None:
        """Return the table that the pipeline owns from its first save, if it has one."""
        return None

    # Saving

    def resolve_target(self, tx: Transaction, declaration: D) -> TableName | None:
        """Return `target` with its schema. Raises Invalid if another pipeline writes that table."""
        return None

    # Previewing. None of these changes anything.

    @abstractmethod
    def sketch(self, db: Database, declaration: D) -> Sketch:
        """Return the graph and the columns that the console offers while the declaration is being written."""

    @abstractmethod
    def deploy_problems(self, db: Database, declaration: D) -> list[Problem]:
        """Return what deploying would refuse, apart from removals of rows. It reads no row and takes no long lock."""

    def sample(
        self, db: Database, name: str, declaration: D, only: str | None, values: Mapping[str, str]
    ) -> list[Sample]:
        """Return the first rows of each table, or `only` of one. Raises Invalid."""
        raise Invalid([Problem(("kind",), "should be sql")])

    @abstractmethod
    def impact(
        self, db: Database, stored: Pipeline, declaration: D, *, is_changed: bool, changing_feeders: Sequence[str]
    ) -> Impact:
        """Work out what deploying the declaration would do. Raises Invalid.

        `changing_feeders` are the pipelines that feed this one and change in the same apply. Their tables may not fit
        the declaration yet.
        """

    # Deploying

    def unconfirmed_removals(self, db: Database, declaration: D, values: Mapping[str, str]) -> list[Problem]:
        """Return the row removals that need --allow-delete and take too long to find under the registry's lock."""
        return []

    @abstractmethod
    def deploy(
        self, db: Database, tx: Transaction, pipeline: Pipeline, generation: int, options: DeployOptions
    ) -> Deployed:
        """Check a saved version against the live database, and make it the one that runs. Raises Invalid.

        The registry and the pipeline must be locked. If the version is deployed already and fits its tables, nothing
        changes.
        """

    # Starting

    def prepare_start(self, tx: Transaction, settings: Settings, pipeline: Pipeline, *, adopt: bool) -> Pipeline:
        """Make the last checks before a deployed pipeline is enabled or scanned. Raises Invalid."""
        return pipeline

    def claim_target(self, tx: Transaction, pipeline: Pipeline, *, adopt: bool) -> Pipeline:
        """Check that a started pipeline may write the target that an edit has given it. Raises Invalid."""
        return pipeline

    def start_notes(self, settings: Settings, pipeline: Pipeline) -> list[str]:
        """Return advice for the user who enables the pipeline."""
        return []

    def queue_first_run(self, tx: Transaction, actor: str, pipeline: Pipeline, values: Mapping[str, str]) -> list[str]:
        """Queue any work that follows from deploying or enabling, and return notes for the user."""
        return []

    # Reporting

    @abstractmethod
    def examine(self, tx: Transaction, settings: Settings, pipeline: Pipeline) -> Iterator[tuple[Severity, str]]:
        """Yield what `doctor` finds wrong with a deployed pipeline, each with its fix."""
