"""The interface that every transform implements.

Capture, the queue, leases, budgets and dead letters are shared by all transforms. They lie below this package, and
read what they need from the capabilities of the plan's recipe (`registry.plans.recipes`).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from registry.db.columns import Column
from registry.db.database import Database, Transaction
from registry.declarations.follow import Declaration
from registry.errors import Problem, RowmillError
from registry.planning import targets
from registry.planning.scope import Scope
from registry.planning.tables import MissingIndex, Tables
from registry.plans import grains
from registry.plans.distill import Distill
from registry.plans.joins import KeyPart
from registry.plans.plan import Plan
from registry.plans.recipes import Recipe
from registry.settings.model import Settings
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms import explanations
from registry.transforms.estimates.estimator import Estimator
from registry.transforms.explanations import Derivation, WrittenRow
from registry.transforms.previews import TransformPreview
from registry.transforms.verification import DifferenceKind

# Why a new plan cannot use the history of deleted rows: the recipe differs, or a function that it calls does.
HistoryLoss = Literal["recipe", "function"]


@dataclass(frozen=True)
class CompiledRecipe:
    """The fields of a `Plan` that a transform decides."""

    recipe: Recipe
    key: list[KeyPart]
    # Set if the transform's own fields give the filter, in place of the declaration's `filter`.
    filter: str | None = None
    context: list[str] = field(default_factory=list)
    slicing: list[int] = field(default_factory=list)
    row_identity: list[Column] = field(default_factory=list)
    # The labels of the enums that it writes.
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    distill: Distill | None = None


class Refreshed(NamedTuple):
    """The result of one transaction of a refresh."""

    written: int = 0
    has_more: bool = False


class NextUpkeep(NamedTuple):
    """When `Transform.keep_up` should run again."""

    seconds: float
    # The target does not show the deployed plan's results yet.
    is_awaited: bool = False


class RefreshFailed(RowmillError):
    """A refresh cannot go on. The message names the key at fault, and may quote its row."""


class Transform(ABC):
    """How one plan's target is defined, previewed, estimated, computed and verified.

    The class methods work on a declaration. An instance wraps a plan, which need not be the deployed one. The defaults
    suit a transform that is free, keeps no state, and writes one row for each key of the source.
    """

    # The declaration's `transform.type`, or its `kind` if that kind has no field `transform`.
    declared_as: ClassVar[str]
    recipe_type: ClassVar[type[Recipe]]
    # Whether `refresh` must see the log, the source and the target at one snapshot.
    needs_one_snapshot: ClassVar[bool] = False

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # Each subclass narrows the type of this attribute to its `recipe_type`.
        self.recipe = plan.recipe

    # Compiling

    @classmethod
    @abstractmethod
    def compile(cls, scope: Scope, declaration: Declaration) -> CompiledRecipe:
        """Resolve the declaration's key, inputs and outputs. Problems are added to the scope, and not raised."""

    @classmethod
    def settings_problems(cls, settings: Settings, declaration: Declaration) -> list[Problem]:
        """What the declaration asks for that the operator's settings do not offer."""
        return []

    @classmethod
    def declared_provider_problems(cls, settings: Settings, declaration: Declaration) -> list[Problem]:
        """What a provider would reject in the declaration's requests, as far as that is known without a database."""
        return []

    def provider_problems(self, settings: Settings, declaration: Declaration) -> list[Problem]:
        """What a provider would reject in the requests of this plan, which was compiled from the declaration."""
        return []

    def require_price(self, settings: Settings) -> None:  # noqa: B027
        """Raise Invalid if a budget in dollars applies, and the price of a row is not known."""

    def settings_advice(self, settings: Settings) -> list[str]:
        """What this process lacks to compute rows. It is no error, since workers may run elsewhere."""
        return []

    def missing_index(self, scope: Scope) -> MissingIndex | None:
        """An index that the source or a joined table lacks, and that would spare the transform reading the source."""
        return None

    # The target

    def target_problems(self, scope: Scope) -> list[Problem]:
        """What in an existing target would refuse every row."""
        return targets.column_problems(scope, self.plan)

    def target_ddl(self, tables: Tables, missing: dict[str, str]) -> list[str]:
        """The statements that create or alter the target. `missing` maps the columns that it lacks to their types."""
        return targets.alter_table(tables, missing) if tables.target else [targets.create_table(self.plan, missing)]

    def arrange_target(self, tx: Transaction, settings: Settings, pipeline: Pipeline) -> list[str]:
        """Make the changes to the target that depend on what it holds, and return notes on them. Raises Invalid.

        A deploy calls this after the DDL, while `pipeline` still has its earlier plan.
        """
        return []

    def keep_up(self, db: Database, pipeline: Pipeline, must_stop: Callable[[], bool]) -> NextUpkeep:
        """Do what is due for the target as a whole. It is called only if the recipe `needs_upkeep`.

        Raises RowmillError if somebody must act first.
        """
        raise NotImplementedError

    def paging_columns(self, tx: Transaction) -> list[str]:
        """Indexed columns of the target, never NULL, by which its rows can be listed a page at a time."""
        return self.plan.target_key

    # Previewing, estimating, verifying and explaining. None of these writes anything or pays for anything.

    @abstractmethod
    def preview(self, tx: Transaction, settings: Settings) -> TransformPreview:
        """Show what would be sent or computed for the newest rows."""

    def estimator(self, tx: Transaction, settings: Settings, pipeline: Pipeline, *, has_target: bool) -> Estimator:
        """An estimator for this plan, which `pipeline` must carry."""
        return Estimator(tx, pipeline)

    def is_loaded(self, tx: Transaction, pipeline: Pipeline) -> bool:
        """Whether the state that the transform keeps is complete, so that the target can be verified."""
        return True

    @abstractmethod
    def differences(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline
    ) -> Iterator[tuple[DifferenceKind, Any]]:
        """Yield each row of the target that is missing, extra or different, with its key as users know it."""

    def outdated(self, tx: Transaction, settings: Settings, pipeline: Pipeline, keys: Sequence[str]) -> set[str]:
        """Those of these grains whose row in the target was not computed from the inputs that the source now has.

        It is called only if the plan writes back.
        """
        raise NotImplementedError

    def written_row(self, tx: Transaction, pipeline: Pipeline, grain: str) -> WrittenRow | None:
        """What the target holds for a grain. It is called only if the recipe `is_keyed_by_source`."""
        return explanations.written_row(tx, pipeline, grains.has_grain(self.plan, "target", "c.grain"), grain)

    def explain(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str, row: WrittenRow | None
    ) -> Derivation:
        """How the grain's result follows from its inputs. `pipeline` must carry this plan."""
        return Derivation("sql", expressions={formula.column: formula.sql for formula in self.recipe.formulas})

    # Computing

    def refresh(self, tx: Transaction, pipeline: Pipeline, lease: Lease) -> Refreshed:
        """Write one batch of the target, in a transaction that has fenced the lease. Raises RefreshFailed.

        It is called only if the recipe `is_computed_in_sql`. Workers claim the rows of other recipes from the queue.
        """
        raise NotImplementedError

    def release_log(self, tx: Transaction, pipeline: Pipeline) -> bool:
        """Save what a backfill could not recover from too long a log. Returns whether it may then be deleted."""
        return True

    # Replacing the plan

    def successor(self, tx: Transaction, declaration: Declaration) -> Declaration | None:
        """If the declaration now means another `served_model` than this plan's, the declaration pinned to that one.

        Raises Invalid if it means none.
        """
        return None

    def makes_rows_stale(self, earlier: Plan, *, is_edit: bool) -> bool:
        """Whether the rows that `earlier` wrote are stale under this plan.

        If `is_edit` is false, the plan was recompiled after a migration. That can change a recipe's types without
        changing what it computes.
        """
        return is_edit and self.recipe != earlier.recipe

    def history_loss(self, tx: Transaction, pipeline_id: int, successor: Plan) -> HistoryLoss | None:
        """Why replacing this plan would lose the history of deleted rows, or None if it would lose none."""
        return None

    def note_partitions(self, tx: Transaction, pipeline: Pipeline, table_ids: list[int]) -> None:  # noqa: B027
        """Take note of new, empty partitions, for which there will be no reconciliation."""

    def prepare_for(self, tx: Transaction, pipeline_id: int, successor: Plan) -> None:  # noqa: B027
        """Drop the state that the plan which replaces this plan cannot use."""

    @classmethod  # noqa: B027
    def purge(cls, tx: Transaction, pipeline_id: int) -> None:
        """Delete all that the transform stores for a pipeline outside its target."""
