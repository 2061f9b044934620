"""What applying declarations would change, and what it would cost to bring their targets up to date."""

from collections.abc import Sequence

from msgspec import Struct, field

from registry.db.database import Database
from registry.db.retries import restarts_after_giving_way
from registry.declarations.edits import Edit, edits
from registry.errors import Invalid
from registry.kinds.drafts import Draft, invalid_drafts
from registry.kinds.ordering import feeders, in_dependency_order
from registry.operations import versions
from registry.operations.arguments import Generation
from registry.operations.deployment import recipients_of
from registry.operations.versions import Change
from registry.state import pipelines
from registry.state.shown import replaced_draft_notes
from registry.transforms.estimates.prices import Price
from registry.transforms.estimates.ranges import Range, summed


class PipelineDiff(Struct):
    """What applying one declaration would change and cost."""

    name: str
    change: Change
    # Compared with the deployed version.
    edits: list[Edit]
    # `added` covers the rows that the enabled pipeline writes by itself. `stale` covers those that keep their values
    # until a backfill.
    added: Price = field(default_factory=Price)
    stale: Price = field(default_factory=Price)
    removed: int = 0
    new_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The saved generation that is compared. None for a declaration that was sent.
    generation: int | None = None
    # What was stored at the time. Deploying and rolling back take these, and refuse if they have changed.
    deployed_generation: int | None = None
    working_generation: int | None = None


class Diff(Struct, frozen=True):
    pipelines: list[PipelineDiff]
    # Stored pipelines that are not among these declarations. Applying leaves them as they are.
    absent: list[str]
    # None if a price is missing.
    usd: Range | None


@restarts_after_giving_way
def diff(db: Database, drafts: Sequence[Draft]) -> Diff:
    """Report what applying these declarations would change and cost. Nothing is changed."""
    diffs: dict[str, PipelineDiff] = {}
    faults, fed_by = [], feeders(drafts)
    for draft in in_dependency_order(drafts):
        name = draft.declaration.name
        changing = [writer for writer in fed_by[name] if writer not in diffs or diffs[writer].change != "unchanged"]
        try:
            diffs[name] = _diff_one(db, draft, changing)
        except Invalid as invalid:
            faults.append((draft, invalid.problems))
    if faults:
        raise invalid_drafts(faults)
    with db.transaction() as tx:
        absent = [name for name in tx.column("SELECT name FROM rowmill.pipelines ORDER BY 1") if name not in diffs]
    amounts = [price.usd for result in diffs.values() for price in (result.added, result.stale)]
    return Diff(list(diffs.values()), absent, None if None in amounts else summed(filter(None, amounts)))


def diff_saved(db: Database, name: str, *, generation: Generation | None = None, previous: bool = False) -> Diff:
    """Report what deploying a saved version would change and cost.

    That is the working version, unless `generation` names another or `previous` asks for the one deployed before.
    """
    generation = generation or (versions.previous(db, name) if previous else None)
    draft = versions.draft_as_served(db, name, generation) if generation else versions.draft_of(db, name)
    result = diff(db, [draft])
    (found,) = result.pipelines
    found.generation, found.working_generation = generation or draft.based_on, draft.based_on
    if draft.based_on and found.generation != draft.based_on:
        found.notes += replaced_draft_notes(found.deployed_generation, draft.based_on)
    return Diff(result.pipelines, [], result.usd)


def _diff_one(db: Database, draft: Draft, changing_feeders: list[str]) -> PipelineDiff:
    """Each declaration gets its own transactions, so that no snapshot is held for the whole diff."""
    declaration = draft.declaration
    recipients_of(db.settings, declaration.as_written())
    with db.transaction() as tx:
        stored = pipelines.find(tx, declaration.name) or pipelines.unsaved(tx, declaration.name)
        deployed = pipelines.version(tx, stored, stored.generation) if stored.generation else {}
    changes = list(edits(deployed, declaration.as_written())) if stored.generation else []
    change: Change = "changed" if changes else "unchanged" if stored.generation else "created"
    impact = draft.kind.impact(
        db, stored, declaration, is_changed=change != "unchanged", changing_feeders=changing_feeders
    )
    return PipelineDiff(
        stored.name,
        change,
        changes,
        impact.added,
        impact.stale,
        impact.removed,
        impact.new_columns,
        impact.notes,
        deployed_generation=stored.generation,
    )
