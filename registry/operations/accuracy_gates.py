"""`apply --min-accuracy`: evaluating declarations before they are deployed."""

from collections.abc import Sequence

from msgspec import structs

from registry.db.database import Database
from registry.declarations.follow import Declaration
from registry.errors import RowmillError
from registry.kinds.drafts import Draft
from registry.operations import evaluating, versions
from registry.operations.evaluating import EvaluationOptions, Variant
from registry.queue import corrections
from registry.state import pipelines

_LABEL = "applied"


def require_accuracy(
    db: Database, actor: str, drafts: Sequence[Draft], options: EvaluationOptions
) -> dict[str, Variant]:
    """Evaluate each declaration that has true values, and return the results by name. Raises RowmillError if any fails.

    A trial needs a pipeline to book its calls to, so a new pipeline is first saved as a draft.
    """
    truth = options.truth or {}
    gated = {
        draft.declaration.name: (draft, own) for draft in drafts if (own := _own_truth(db, draft, truth)) is not None
    }
    if unused := truth.keys() - {output for _, own in gated.values() for output in own}:
        raise RowmillError(f"truth: none of these pipelines has a model's output {min(unused)!r}; nothing was changed")
    if not gated:
        raise RowmillError("--min-accuracy needs --truth OUTPUT=COLUMN, or corrections; nothing was changed")
    results = {}
    for name, (draft, own) in gated.items():
        with db.transaction() as tx:
            is_new = pipelines.find(tx, name) is None
        if is_new:
            versions.save(db, actor, [draft])
        chosen = structs.replace(options, truth=own)
        (results[name],) = evaluating.score(
            db, actor, name, {_LABEL: draft.declaration}, chosen, only_others=True
        ).variants
    if failures := [
        f"{name}: its accuracy of {result.accuracy or 0:.1%} is below the minimum of {options.min_accuracy:.1%}"
        for name, result in results.items()
        if not result.meets_minimum
    ]:
        raise RowmillError("\n".join([*failures, "nothing was deployed; `rowmill eval --against` shows the errors"]))
    return results


def _own_truth(db: Database, draft: Draft, truth: dict[str, str]) -> dict[str, str] | None:
    """Return the part of `truth` that is about a declaration's outputs, or None if it has no true values."""
    declaration = draft.declaration
    if not isinstance(declaration, Declaration) or declaration.transform.type == "sql":
        return None
    if truth:
        outputs = {output.column for output in declaration.transform.outputs}
        return {output: column for output, column in truth.items() if output in outputs} or None
    with db.transaction() as tx:
        pipeline = pipelines.find(tx, declaration.name)
        return {} if pipeline and corrections.exist(tx, pipeline.id) else None
