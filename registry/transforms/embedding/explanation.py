"""Explaining an embedded row. Its vectors are its only answer, and no usage is stored for them."""

from collections.abc import Sequence

from msgspec import structs

from registry.db.database import Transaction
from registry.plans import grains
from registry.plans.plan import Plan
from registry.state.pipelines import Pipeline
from registry.transforms import explanations
from registry.transforms.embedding import layout
from registry.transforms.embedding.requests import PassageRequests, digest_of
from registry.transforms.explanations import Derivation, WrittenRow

SHOWN_PASSAGES = 100


def written_row(tx: Transaction, pipeline: Pipeline, grain: str) -> WrittenRow | None:
    """Return the first passage's row, which holds the hashes, with the row's passages as its outputs."""
    plan = pipeline.deployed
    in_target = grains.has_grain(plan, "target", "c.grain")
    first = explanations.written_row(tx, pipeline, f"{in_target} AND t.position = 1", grain)
    if first is None:
        return None
    query = f"SELECT t.passage, count(*) OVER () FROM {plan.target} t WHERE {in_target} ORDER BY t.position"
    rows = explanations.for_grain(tx, f"{query} LIMIT {SHOWN_PASSAGES}", grain)
    outputs = {"passage_count": rows[0][1] if rows else 0, "passages": [passage for passage, _ in rows]}
    return structs.replace(first, outputs=outputs)


def amend(
    tx: Transaction, plan: Plan, requests: PassageRequests, row: WrittenRow | None, derivation: Derivation
) -> None:
    """Correct what a per-row transform's explanation assumes: that a row has one request, and that it has an answer."""
    if derivation.request is None:
        return
    texts: Sequence[str] = list(derivation.inputs.values())
    passages = requests.passages(texts)
    if not passages:
        derivation.request, derivation.exclusion = None, "its text is empty"
    elif row and (found := layout.read(tx, plan.target, plan.embedding.embedder)):
        # After a change of model, the old model's vectors serve until the new ones are complete.
        served_by = found.serving.model
        derivation.asked = str(served_by) if served_by else None
        derivation.is_request_exact = digest_of(passages) == row.result_hash and served_by == plan.embedding.embedder
        derivation.notes.append("A call embeds only the passages that have no vector yet, together with other rows'.")
